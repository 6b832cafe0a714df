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

local after, upto = math.max(tonumber(ARGV[5]), partition.applied), tonumber(ARGV[6])
local first_seq, budget = tonumber(ARGV[4]), tonumber(ARGV[8])
local records, entry_id, entry_text = {}, nil, nil
for seq = first_seq, math.min(tonumber(last_seq), first_seq + tonumber(ARGV[7])) do
  local slot = redis.call('HGET', KEYS[3], int(seq)) or ''
  for position, id, offset, length in string.gmatch(slot, '|(%d+) (%S+) (%d+) (%d+)') do
    if tonumber(position) > upto or budget <= 0 then
      return records
    end
    if tonumber(position) > after then
      if id ~= entry_id then
        local entry = redis.call('XRANGE', KEYS[2], id, id)[1]
        if not entry then
          return records
        end
        entry_id, entry_text = id, entry[2][4]
      end
      records[#records + 1] = string.sub(entry_text, offset + 1, offset + length)
      budget = budget - length
    end
  end
end
return records
