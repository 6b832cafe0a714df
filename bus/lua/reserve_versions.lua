#!lua
-- Reserves versions for writes of `app:` keys. With the epoch in front, they only ever grow.
--
-- KEYS[1]  meta of the app's home partition
-- ARGV[2]  how many
-- Returns  {epoch, the last number reserved}

local partition = open_partition(KEYS[1], current_life())
return { partition.epoch, redis.call('HINCRBY', KEYS[1], 'app_clock', ARGV[2]) }
