#!lua flags=no-writes
-- Says how far each partition's stream goes, and how much of it history has.
--
-- KEYS     meta and log of each partition
-- Returns  for each partition {epoch, the entry that history ends with, the last entry,
--          the position that history ends with, the last position}

local life, replies = current_life(), {}
for i = 1, #KEYS, 2 do
  local partition = open_partition(KEYS[i], life)
  local last = redis.call('XREVRANGE', KEYS[i + 1], '+', '-', 'COUNT', 1)[1]
  local cursor = redis.call('HGET', KEYS[i], 'cursor')
  replies[#replies + 1] =
    { partition.epoch, cursor, last and last[1] or cursor, partition.applied, partition.position }
end
return replies
