#!lua flags=no-writes
-- Reads the entries that follow a place in each partition, within one budget of bytes.
--
-- KEYS     meta and log of each partition
-- ARGV[2]  the budget; then each partition's epoch and last entry read
-- Returns  for each partition {id, epoch, numbers, records, id, ...}, or, if its place is
--          from another epoch or has been trimmed away, {the epoch, the newest entry}

local life, budget = current_life(), tonumber(ARGV[2])

local function read_after(log, after)
  local entries, count = {}, 2
  while budget > 0 do
    local page = redis.call('XRANGE', log, '(' .. after, '+', 'COUNT', count)
    for _, entry in ipairs(page) do
      if budget <= 0 then
        break
      end
      local epoch, numbers, records = open_entry(entry[2])
      after, budget = entry[1], budget - #records
      entries[#entries + 1] = after
      entries[#entries + 1] = epoch
      entries[#entries + 1] = numbers
      entries[#entries + 1] = records
    end
    if #page < count then
      break
    end
    -- COUNT knows nothing of sizes, so it grows only while the entries prove small.
    count = math.min(count * 2, 64)
  end
  return entries
end

local replies = {}
for i = 1, #KEYS, 2 do
  local partition = open_partition(KEYS[i], life)
  local trimmed, newest = redis.call('HGET', KEYS[i], 'trimmed'), partition.entry
  if partition.epoch ~= tonumber(ARGV[i + 2]) or id_before(ARGV[i + 3], trimmed) then
    replies[#replies + 1] = { partition.epoch, id_before(newest, trimmed) and trimmed or newest }
  else
    replies[#replies + 1] = read_after(KEYS[i + 1], ARGV[i + 3])
  end
end
return replies
