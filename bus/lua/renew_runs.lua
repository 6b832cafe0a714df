#!lua flags=allow-oom
-- Extends the leases of running runs, and finds those whose lease has run out.
--
-- KEYS     meta and running of each partition
-- ARGV     2 the lease in milliseconds, then for each run to renew: which of the partitions it is
--          in, counting from 0, and its name
-- Returns  {those of the runs given that have ended, some runs whose lease has run out}

local life, now_ms = current_life(), math.floor(now_us() / 1000)
local ended, expired = {}, {}
for i = 1, #KEYS, 2 do
  open_partition(KEYS[i], life)
end
for i = 3, #ARGV, 2 do
  local running, run = KEYS[2 * ARGV[i] + 2], ARGV[i + 1]
  if redis.call('ZSCORE', running, run) then
    redis.call('ZADD', running, now_ms + ARGV[2], run)
  else
    ended[#ended + 1] = run
  end
end
for i = 2, #KEYS, 2 do
  for _, run in ipairs(redis.call('ZRANGEBYSCORE', KEYS[i], '-inf', int(now_ms), 'LIMIT', 0, 100)) do
    expired[#expired + 1] = run
  end
end
return { ended, expired }
