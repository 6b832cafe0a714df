#!lua flags=allow-oom
-- Keeps a partition's stream if it goes on from where history ends, and otherwise empties the
-- partition so that it starts again from history. Either way a new epoch begins.
--
-- KEYS     meta, log, progress, due, active, queued, running, stopping, then keys to delete, from
--          the last reply; in the first call on a Cluster, every head and overlay in the slot
-- ARGV     2 ticket, 3 epoch, 4 history's position, 5 history's mark, 6 a run's lease in
--          milliseconds, 7 MessagePack: history's {sessions that can start, running, stopping},
--          8 '1' on a Cluster
-- Returns  keys to delete in another call; none when done, or when the ticket is out of date

local meta, log, progress, due, active, queued, running, stopping = unpack(KEYS, 1, 8)
local ticket, epoch, position, mark = unpack(ARGV, 2, 5)
local life = current_life()
if redis.call('HGET', meta, 'ticket') ~= ticket or string.sub(ticket, 1, #life) ~= life then
  return {}
end
if (tonumber(redis.call('HGET', meta, 'applied')) or 0) > tonumber(position) then
  return redis.error_reply('AHEAD ' .. meta)
end

local runs = cmsgpack.unpack(ARGV[7])

-- A Cluster moves a partition key by key, so a failover may leave any part of it. To doubt a whole
-- one is safe: a Cluster acknowledges nothing that history lacks.
local function is_whole()
  if redis.call('HEXISTS', meta, 'position') == 0 or redis.call('EXISTS', log) == 0
    or redis.call('ZCARD', due) ~= #KEYS - 8 then
    return false
  end
  for i = 9, #KEYS do
    local key, last = KEYS[i], redis.call('HGET', KEYS[i], 'last')
    local is_head = string.find(key, '^[^}]*}:head:')
    -- History cannot say what the index of runs should hold if it has yet to hear of one.
    local has_new_runs = string.find(key, '%zruns$') and (tonumber(last) or 0) > tonumber(position)
    if has_new_runs or not redis.call('ZSCORE', is_head and active or due, key) then
      return false
    end
  end
  for n, index in ipairs({ queued, running, stopping }) do
    if #runs[n] > 0 and redis.call('EXISTS', index) == 0 then
      return false
    end
  end
  return true
end

if not continues(meta, log, mark) or (ARGV[8] == '1' and not is_whole()) then
  redis.call('XTRIM', log, 'MAXLEN', 0)
  redis.call('HDEL', meta, 'mark')
  for i = 9, #KEYS do
    redis.call('UNLINK', KEYS[i])
    redis.call('ZREM', due, KEYS[i])
  end
  local stale = redis.call('ZRANGE', due, 0, 999)
  if #stale > 0 then
    return stale
  end
  redis.call('UNLINK', active, queued, running, stopping)
  for n, index in ipairs({ queued, running }) do
    for _, name in ipairs(runs[n]) do
      redis.call('ZADD', index, 0, name)
    end
  end
  call_with_all('SADD', stopping, runs[3])
  redis.call('HSET', meta, 'position', position, 'applied', position, 'swept', position,
    'mark', mark, 'entry', '0-0', 'cursor', '0-0', 'trimmed', '0-0')
end
-- Workers could not renew their leases while Redis was away.
local lease_end = math.floor(now_us() / 1000) + ARGV[6]
for _, run in ipairs(redis.call('ZRANGE', running, 0, -1)) do
  redis.call('ZADD', running, lease_end, run)
end
redis.call('HSET', meta, 'life', life, 'epoch', epoch, 'start', redis.call('HGET', meta, 'position'))
redis.call('HDEL', meta, 'ticket')
announce_progress(meta, progress)
return {}
