#!lua flags=no-writes
-- Says how long the session consumer's next entry has waited, without sending the entry.
--
-- KEYS     meta and log of one partition
-- Returns  milliseconds, or 0 if no entry waits

local cursor = redis.call('HGET', KEYS[1], 'cursor') or '0-0'
local entry = redis.call('XRANGE', KEYS[2], '(' .. cursor, '+', 'COUNT', 1)[1]
return entry and math.max(0, now_us() / 1000 - string.match(entry[1], '^%d+')) or 0
