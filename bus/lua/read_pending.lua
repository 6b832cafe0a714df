#!lua flags=no-writes
-- Reads a page of a session's records that history does not have yet, through the head's index.
--
-- KEYS     meta, log, head
-- ARGV     2 epoch, 3 incarnation, 4 first seq, 5 after this position, 6 up to this position,
--          7 most records, 8 most bytes
-- Returns  the records in order; none if the epoch or the incarnation is another one

local partition = open_partition(KEYS[1], current_life())
local incarnation, last_seq = string.match(redis.call('HGET', KEYS[3], 'last') or '', '^%d+ (%d+) (%d+)')
if partition.epoch ~= tonumber(ARGV[2]) or incarnation ~= ARGV[3] then
  return {}
end

-- The line at an offset of the entry after `previous`, passing over any that someone else added.
local loaded, numbers, text, searched
local function line_at(previous, offset, seq, position)
  local opening = format('{"seq":%d,"incarnation":%s,"position":%s,', seq, incarnation, position)
  local id = previous
  while true do
    local first = loaded == previous and string.find(numbers, opening, searched, true)
    if first then
      searched = string.find(numbers, '\n', first, true)
      local record = string.sub(text, offset + 1, string.find(text, '\n', offset + 1, true) or 0)
      return join_line(string.sub(numbers, first, searched), record)
    end
    local entry = redis.call('XRANGE', KEYS[2], '(' .. id, '+', 'COUNT', 1)[1]
    if not entry then
      return nil
    end
    id, loaded, searched, numbers, text = entry[1], previous, 1, select(2, open_entry(entry[2]))
  end
end

local after, upto = math.max(tonumber(ARGV[5]), partition.applied), tonumber(ARGV[6])
local first_seq, budget, records = tonumber(ARGV[4]), tonumber(ARGV[8]), {}
for seq = first_seq, math.min(tonumber(last_seq), first_seq + tonumber(ARGV[7])) do
  local slot = redis.call('HGET', KEYS[3], int(seq)) or ''
  for position, previous, offset in string.gmatch(slot, '|(%d+) (%S+) (%d+)') do
    if tonumber(position) > after then
      local line = tonumber(position) <= upto and budget > 0
        and line_at(previous, offset, seq, position)
      if not line then
        return records
      end
      records[#records + 1], budget = line, budget - #line
    end
  end
end
return records
