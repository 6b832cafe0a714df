#!lua flags=no-writes
-- Reads sessions' heads, and the state that history may lack, at one instant.
--
-- KEYS     meta, then heads, then this partition's overlays, then other partitions' overlays
-- ARGV[2]  the number of heads;  ARGV[3]  the number of this partition's overlays
-- Returns  {epoch, position, applied, {each head's `last`, or ''}, {each overlay's fields}}

local partition = open_partition(KEYS[1], current_life())
local last_head = 1 + tonumber(ARGV[2])
local last_own = last_head + tonumber(ARGV[3])
local heads, overlays = {}, {}
for i = 2, last_head do
  heads[#heads + 1] = redis.call('HGET', KEYS[i], 'last') or ''
end
for i = last_head + 1, #KEYS do
  local pending = i > last_own
    or (tonumber(redis.call('HGET', KEYS[i], 'last')) or 0) > partition.applied
  overlays[#overlays + 1] = pending and redis.call('HGETALL', KEYS[i]) or {}
end
return { partition.epoch, partition.position, partition.applied, heads, overlays }
