#!lua flags=allow-oom
-- Rids a stream of every byte of the entries that history has. XTRIM only flags an entry whose
-- node holds later ones, and Redis writes such nodes to disk whole. So the stream is emptied, and
-- the entries that history lacks are added again under their own ids.
--
-- KEYS     meta, log
-- ARGV     2 the epoch, 3 the most entries to add again
-- Returns  1, or 0 if the epoch is another one or there are more such entries

local meta, log = KEYS[1], KEYS[2]
local partition, most = open_partition(meta, current_life()), tonumber(ARGV[3])
local cursor = redis.call('HGET', meta, 'cursor')
local waiting = redis.call('XRANGE', log, '(' .. cursor, '+', 'COUNT', most + 1)
if partition.epoch ~= tonumber(ARGV[2]) or #waiting > most then
  return 0
end
redis.call('HSET', meta, 'trimmed', cursor)
if #waiting == 0 then
  -- The key stays, since it remembers the last id.
  redis.call('XTRIM', log, 'MAXLEN', 0)
  return 1
end
redis.call('UNLINK', log)
for _, entry in ipairs(waiting) do
  redis.call('XADD', log, entry[1], unpack(entry[2]))
end
return 1
