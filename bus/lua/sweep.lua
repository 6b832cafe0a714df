#!lua flags=allow-oom
-- Drops the heads and overlays that are idle and applied, and cuts busy heads back to their window
-- of fingerprints.
--
-- KEYS     meta, due, active, then the heads and overlays to look at, from the last reply
-- ARGV     2 idle milliseconds, 3 the window's size
-- Returns  the keys to look at in another call

local KEYS_A_CALL, SLOTS_A_CALL = 200, 4000

local meta, due, active = unpack(KEYS, 1, 3)
local partition = open_partition(meta, current_life())
local now_ms, window = math.floor(now_us() / 1000), tonumber(ARGV[3])
local slots_left = SLOTS_A_CALL

-- Returns false if this call's allowance ran out first.
local function prune(key, floor, seq)
  local fields = {}
  while floor <= seq - window and slots_left > 0 do
    local slot = redis.call('HGET', key, int(floor)) or ''
    if (tonumber(string.match(slot, '|(%d+) [^|]*$')) or 0) > partition.applied then
      break
    end
    fields[#fields + 1] = int(floor)
    for fingerprint in string.gmatch(string.match(slot, '^[^|]*'), '%S+') do
      fields[#fields + 1] = fingerprint
    end
    floor, slots_left = floor + 1, slots_left - 1
  end
  if #fields > 0 then
    call_with_all('HDEL', key, fields)
    redis.call('HSET', key, 'floor', int(floor))
  end
  return slots_left > 0
end

local function visit(key)
  local last, seen, floor = unpack(redis.call('HMGET', key, 'last', 'seen', 'floor'))
  local position = last and string.match(last, '^%d+')
  -- An overlay is of no use once history has it. A head is, while its session is active.
  local seq = last and tonumber(string.match(last, '^%d+ %d+ (%d+)'))
  if not last or ((position == seen or not seq) and tonumber(position) <= partition.applied) then
    redis.call('UNLINK', key)
    redis.call('ZREM', due, key)
    redis.call('ZREM', active, key)
    partition.swept = math.max(partition.swept, tonumber(position) or 0)
    return
  end
  if not seq or prune(key, tonumber(floor) or 0, seq) then
    redis.call('HSET', key, 'seen', position)
    redis.call('ZADD', due, now_ms, key)
  end
end

if #KEYS > 3 then
  for i = 4, #KEYS do
    visit(KEYS[i])
  end
  redis.call('HSET', meta, 'swept', int(partition.swept))
end
return redis.call('ZRANGEBYSCORE', due, '-inf', int(now_ms - ARGV[2]), 'LIMIT', 0, KEYS_A_CALL)
