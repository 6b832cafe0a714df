#!lua flags=allow-oom
-- Records how far history has come, having checked that it got there by way of this stream.
--
-- KEYS     meta, log and progress of each partition
-- ARGV     from 2: each partition's position and mark in history
-- Returns  for each partition {epoch, the entry after which the session consumer reads on}

local life, replies = current_life(), {}
for n = 1, #KEYS / 3 do
  local meta, log, progress = unpack(KEYS, 3 * n - 2, 3 * n)
  local position, mark = ARGV[2 * n], ARGV[2 * n + 1]
  local partition = open_partition(meta, life)
  if not continues(meta, log, mark) then
    -- Either the caller is out of date or this Redis is. Recovery asks history which.
    redis.call('HDEL', meta, 'life')
    return redis.error_reply('DIVERGED ' .. meta)
  end
  local known_mark, cursor = unpack(redis.call('HMGET', meta, 'mark', 'cursor'))
  if mark ~= known_mark and id_before(cursor, mark) then
    cursor = string.match(mark, '^%S+')
    redis.call('HSET', meta, 'applied', position, 'mark', mark, 'cursor', cursor)
    if tonumber(position) > partition.applied then
      announce_progress(meta, progress)
    end
  end
  replies[n] = { partition.epoch, cursor }
end
return replies
