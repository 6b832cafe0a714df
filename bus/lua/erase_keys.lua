#!lua flags=allow-oom
-- Drops heads and overlays that history has. Of an overlay that was written since, it drops the
-- values named, which history has too.
--
-- KEYS     meta, due, active, then the heads and overlays
-- ARGV     2 the epoch in which the values were read, 3 MessagePack: for each key, {field, version}s
-- Returns  1, or 0 if the epoch is another one

local meta, due, active = unpack(KEYS, 1, 3)
local partition = open_partition(meta, current_life())
if partition.epoch ~= tonumber(ARGV[2]) then
  return 0
end
for n, values in ipairs(cmsgpack.unpack(ARGV[3])) do
  local key = KEYS[3 + n]
  local position = tonumber(string.match(redis.call('HGET', key, 'last') or '0', '^%d+'))
  if position <= partition.applied then
    redis.call('UNLINK', key)
    redis.call('ZREM', due, key)
    redis.call('ZREM', active, key)
    partition.swept = math.max(partition.swept, position)
  else
    for _, value in ipairs(values) do
      if string.match(redis.call('HGET', key, value[1]) or '', '^%d+') == value[2] then
        redis.call('HDEL', key, value[1])
      end
    end
  end
end
redis.call('HSET', meta, 'swept', int(partition.swept))
return 1
