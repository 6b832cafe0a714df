#!lua flags=allow-oom
-- Trims from each partition's stream what history has, and finds the partitions to sweep.
--
-- KEYS     meta, log and due of each partition
-- ARGV[2]  idle milliseconds; then each partition's epoch and the entry to trim through
-- Returns  for each partition, how many of its keys the sweep has not looked at for that long

local life, idle_since = current_life(), int(math.floor(now_us() / 1000) - ARGV[2])
local counts = {}
for n = 1, #KEYS / 3 do
  local meta, log, due = unpack(KEYS, 3 * n - 2, 3 * n)
  local epoch, entry = tonumber(ARGV[2 * n + 1]), ARGV[2 * n + 2]
  local partition = open_partition(meta, life)
  local trimmed, cursor = unpack(redis.call('HMGET', meta, 'trimmed', 'cursor'))
  if partition.epoch == epoch and id_before(trimmed, entry) and not id_before(cursor, entry) then
    local ms, number = string.match(entry, '(%d+)-(%d+)')
    redis.call('XTRIM', log, 'MINID', ms .. '-' .. int(number + 1))
    redis.call('HSET', meta, 'trimmed', entry)
  end
  counts[n] = redis.call('ZCOUNT', due, '-inf', idle_since)
end
return counts
