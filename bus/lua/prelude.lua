-- Shared by every script. ARGV[1] is always "<the deployment's id>/<the stored format>".
--
-- A partition's `meta` hash:
--   life      the deployment, format and run of Redis for which the partition was last recovered
--   epoch     numbers that recovery; history hands the numbers out
--   position  the last record appended;  entry   the stream entry that holds it
--   applied   the last record in history; mark, cursor  the entry that history ends with
--   trimmed   the stream holds nothing up to this entry
--   swept     no head or overlay that has left Redis was written after this position
--
-- A session's `head` hash:
--   last           "position incarnation seq epoch updated"; incarnation 0 means no session, and
--                  `updated` is the last event's timestamp, or the microsecond of creation,
--                  or empty while a fork lacks some of its events
--   <fingerprint>  the seq of the record that has it
--   <seq>          "fingerprints|position entry offset": the record is at that offset in the
--                  stream entry that follows that one; run records add a "|..." each
--   floor          the lowest seq that may still have a field
--   held           until this millisecond, only appends that insist are taken
--
-- An overlay hash holds state that history may lack: "<scope>:<key>" is "version json", and
-- `last` is the position of the latest write.

local MOST_VALUES = 4000 -- in one call, since `unpack` fails at 8,000

local format = string.format

local function int(number)
  return format('%d', number)
end

local function now_us()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

-- The replication id changes on every restart and failover, the moments when Redis may forget.
local function current_life()
  local info = redis.call('INFO', 'replication')
  local _, before = string.find(info, 'master_replid:', 1, true)
  return ARGV[1] .. ' ' .. string.match(info, '^%x+', before + 1)
end

-- Fails, before anything is written, unless the partition was checked against history in this life.
local function open_partition(meta, life)
  local fields = redis.call('HMGET', meta, 'life', 'epoch', 'position', 'applied', 'swept', 'entry')
  if fields[1] ~= life then
    error(redis.error_reply('UNRECOVERED ' .. meta))
  end
  return {
    epoch = tonumber(fields[2]),
    epoch_text = fields[2],
    position = tonumber(fields[3]),
    applied = tonumber(fields[4]),
    swept = tonumber(fields[5]),
    entry = fields[6],
  }
end

local function id_before(a, b)
  local a_ms, a_n = string.match(a, '(%d+)-(%d+)')
  local b_ms, b_n = string.match(b, '(%d+)-(%d+)')
  if a_ms ~= b_ms then
    return tonumber(a_ms) < tonumber(b_ms)
  end
  return tonumber(a_n) < tonumber(b_n)
end

-- An entry's epoch, numbers and records. Of one that turnlog did not write: '', '' and all it holds.
local function open_entry(fields)
  if #fields == 8 and fields[1] == 'epoch' and fields[5] == 'numbers' and fields[7] == 'records' then
    return fields[2], fields[6], fields[8]
  end
  return '', '', table.concat(fields, ' ')
end

-- One JSON object from a line of `numbers` and its line of `records`.
local function join_line(numbers, record)
  return string.sub(numbers, 1, -3) .. ',' .. string.sub(record, 2, -2)
end

-- Whether this stream goes on from the entry that history ends with. A mark is "entry epoch".
local function continues(meta, log, mark)
  if redis.call('HGET', meta, 'mark') == mark then
    return true
  end
  local id, epoch = string.match(mark, '^(%S+) (.*)$')
  local entry = id and redis.call('XRANGE', log, id, id)[1]
  return entry ~= nil and open_entry(entry[2]) == epoch
end

-- Wakes whoever waits for history: writers that need its acknowledgement, and sinks.
local function announce_progress(meta, progress)
  local fields = redis.call('HMGET', meta, 'epoch', 'start', 'applied')
  redis.call('XADD', progress, 'MAXLEN', 1, '*',
    'epoch', fields[1], 'start', fields[2], 'applied', fields[3])
end

local function call_with_all(command, key, values)
  for first = 1, #values, MOST_VALUES do
    redis.call(command, key, unpack(values, first, math.min(first + MOST_VALUES - 1, #values)))
  end
end
