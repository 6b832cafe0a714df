#!lua flags=allow-oom
-- A worker's heartbeat. Partitions are dealt out over a consumer's live workers, oldest first; one
-- changes hands only once its holder has let go or fallen silent. Leases share out the work, and
-- the fencing numbers in history keep it safe.
--
-- KEYS[1]  the consumer's leases: "w:<worker>" is "expiry note", "p:<partition>" is a worker
-- KEYS[2]  a stream that wakes the workers when the deal has changed
-- ARGV     2 worker, 3 lease in milliseconds (0 to leave), 4 its note, 5 partition count,
--          6 '1' if one worker takes all, then the partitions that it is still working on
-- Returns  the partitions that the worker should work on

local leases, changes, me = KEYS[1], KEYS[2], ARGV[2]
local lease_ms, now_ms = tonumber(ARGV[3]), math.floor(now_us() / 1000)

local function wake_workers()
  redis.call('XADD', changes, 'MAXLEN', 1, '*', 'by', me)
  redis.call('EXPIRE', changes, 10)
end

if redis.call('HSET', leases, 'w:' .. me, int(now_ms + lease_ms) .. ' ' .. ARGV[4]) == 1 then
  wake_workers()
end

local fields, workers, alive, holders = redis.call('HGETALL', leases), {}, {}, {}
for i = 1, #fields, 2 do
  local kind, name = string.match(fields[i], '^(.):(.*)$')
  if kind == 'p' then
    holders[tonumber(name)] = fields[i + 1]
  elseif tonumber(string.match(fields[i + 1], '^%d+')) > now_ms then
    workers[#workers + 1], alive[name] = name, true
  else
    redis.call('HDEL', leases, fields[i])
    wake_workers()
  end
end
if not alive[me] then
  return {}
end
table.sort(workers)
redis.call('PEXPIRE', leases, 10 * lease_ms)

local busy, granted = {}, {}
for i = 7, #ARGV do
  busy[tonumber(ARGV[i])] = true
end
for partition = 0, tonumber(ARGV[5]) - 1 do
  local holder = holders[partition]
  if workers[ARGV[6] == '1' and 1 or partition % #workers + 1] ~= me then
    if holder == me and not busy[partition] then
      redis.call('HDEL', leases, 'p:' .. partition)
      wake_workers()
    end
  elseif holder == me or not alive[holder] then
    granted[#granted + 1] = partition
    if holder ~= me then
      redis.call('HSET', leases, 'p:' .. partition, me)
    end
  end
end
return granted
