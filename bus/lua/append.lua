#!lua
-- Checks, numbers, de-duplicates and writes a flush of appends: one stream entry a partition.
-- Payloads are never parsed. Each append is written whole or not at all.
--
-- KEYS     the writer's last reply; meta, log, due and active of each partition; the head of each
--          append; then every other key that the request names
-- ARGV     2 the flush's serial number, 3 for how many seconds to keep the reply, 4 the request,
--          then for each partition the bodies of its items, a line each
-- Returns  MessagePack: {replication id, time, {one outcome an append, in the request's order}}
--
-- Lua hashes every byte of each string that it makes, and is slow to make tables. So the bodies are
-- stored as they came, with their numbers beside them, and the request is one flat MessagePack list:
--   for each partition  the number of appends
--   for each append     the number of items, their bytes, {side keys, batch, guard, seed} or false
--   for each item       kind, fingerprints, timestamp, bytes, {writes, app version, ...} or false

local CHUNK_TTL_MS, HOLD_MS = 600000, 250
local APPEND_FIELDS, ITEM_FIELDS, FINGERPRINT_LENGTH = 3, 5, 24
local NONE = {}

local call, match, sub = redis.call, string.match, string.sub
local request = cmsgpack.unpack(ARGV[4])
local now = now_us()
local now_ms, stamp = math.floor(now / 1000), ',"appended_us":' .. int(now)

-- The partition being written, and the head of the session being written, as text.
local partition, head, position, incarnation, seq, epoch, updated, slot

-- A seed read before the last sweep may lack records of a head that has since come and gone.
local function plant(seed)
  if seed and seed[1] >= partition.swept then
    call_with_all('HSET', head, seed[2])
    -- One long value makes Redis keep the hash as a table, not as a list that each lookup scans.
    call('HSET', head, 'wide', string.rep('-', 65))
    call('ZADD', partition.due, now_ms, head)
    call('ZADD', partition.active, 0, head)
    return true
  end
end

local function passes(guard)
  local at_seq, of_incarnation, at_position, at_epoch, overlays, since, since_epoch, running =
    unpack(guard, 1, 8)
  if (at_seq and at_seq ~= tonumber(seq))
    or (of_incarnation and of_incarnation ~= tonumber(incarnation))
    or (at_position and (at_position ~= tonumber(position) or at_epoch ~= tonumber(epoch)))
    or (since_epoch and since_epoch ~= partition.epoch)
    or (running[1] and not call('ZSCORE', running[1], running[2])) then
    return false
  end
  for i = 1, #overlays do
    if (tonumber(call('HGET', overlays[i], 'last')) or partition.swept) > since then
      return false
    end
  end
  return true
end

-- `app:` versions pass 2^53, so they are compared as digits.
local function is_newer(version, stored)
  local other = stored and match(stored, '^%d+')
  return not other or #version > #other or (#version == #other and version > other)
end

local function write_overlays(writes, app_version)
  for i = 1, #writes, 3 do
    local overlay, field = writes[i], writes[i + 1]
    local is_app = app_version and sub(field, 1, 4) == 'app:'
    if not is_app or is_newer(app_version, call('HGET', overlay, field)) then
      local stored = (is_app and app_version or position) .. ' ' .. writes[i + 2]
      if call('HSET', overlay, 'last', position, field, stored) == 2 then
        call('ZADD', partition.due, 'NX', now_ms, overlay)
      end
    end
  end
end

-- Each step of a run reads the whole overlay of runs, which a busy session would never lose.
local function drop_applied(overlay)
  local values = call('HGETALL', overlay)
  for i = 1, #values, 2 do
    if tonumber(match(values[i + 1], '^%d+')) <= partition.applied then
      call('HDEL', overlay, values[i])
    end
  end
end

-- adk-rust's chunks wait in a list until the event with their id closes them.
local function track_unclosed(list, id, piece)
  if piece then
    call('RPUSH', list, id .. piece)
  else
    local others = {}
    for _, item in ipairs(call('LRANGE', list, 0, -1)) do
      if sub(item, 1, #id) ~= id then
        others[#others + 1] = item
      end
    end
    call('UNLINK', list)
    call_with_all('RPUSH', list, others)
  end
  call('PEXPIRE', list, CHUNK_TTL_MS)
end

-- Keeps the index by which workers find runs in step with the log.
local function dispatch(index, session, run, lease_ms, must_stop, can_start)
  local queued, running, stopping, signal = unpack(index)
  if lease_ms > 0 then
    call('ZADD', running, 'NX', now_ms + lease_ms, run)
  elseif run then
    call('ZREM', running, run)
  end
  if run then
    call(must_stop and 'SADD' or 'SREM', stopping, run)
  end
  if can_start then
    call('ZADD', queued, 'NX', now_ms, session)
  else
    call('ZREM', queued, session)
  end
  if can_start or must_stop then
    call('XADD', signal, 'MAXLEN', 1, '*', 'position', position)
  end
end

local function numbers(rest)
  return '{"seq":' .. seq .. ',"incarnation":' .. incarnation .. ',"position":' .. position
    .. ',"epoch":' .. epoch .. stamp .. rest .. '}\n'
end

-- Adds to the partition's entry the body that starts at `body`. Returns its offset there.
local function add_line(line_numbers, body, size)
  local kept, offset = partition.kept, partition.size
  local last = #kept
  if kept[last] == body - 1 then
    kept[last] = body + size - 1
  else
    kept[last + 1], kept[last + 2] = body, body + size - 1
  end
  partition.numbers[#partition.numbers + 1] = line_numbers
  partition.size = offset + size
  return offset
end

-- The bodies, less those that were refused or repeated. `kept` has each stretch's two ends.
local function kept_bodies()
  local kept, pieces = partition.kept, {}
  if partition.size == #partition.bodies then
    return partition.bodies
  end
  for i = 1, #kept, 2 do
    pieces[#pieces + 1] = sub(partition.bodies, kept[i], kept[i + 1])
  end
  return table.concat(pieces)
end

local function write_chunk(chunks, body, size)
  local line_numbers = numbers('')
  local record = join_line(line_numbers, sub(partition.bodies, body, body + size - 1))
  local id = call('XADD', chunks, 'MINID', '~', int(now_ms - CHUNK_TTL_MS), '*', 'record', record)
  call('PEXPIRE', chunks, CHUNK_TTL_MS)
  add_line('{"chunk":"' .. id .. '",' .. sub(line_numbers, 2), body, size)
  return id
end

-- The fields that the head is yet to be given. One list serves all appends.
local fields, field_count = {}, 0

local function save_head()
  if field_count > 0 then
    local last = position .. ' ' .. incarnation .. ' ' .. seq .. ' ' .. epoch .. ' ' .. updated
    call('HSET', head, 'last', last, unpack(fields, 1, field_count))
    field_count = 0
  end
end

local function write_record(item, body, batch)
  local kind, fingerprints, timestamp, size, more = unpack(request, item, item + 4)
  partition.position = partition.position + 1
  position, epoch = int(partition.position), partition.epoch_text
  if kind == 'event' then
    seq, updated = int(seq + 1), timestamp
  elseif kind == 'created' then
    incarnation, seq, updated = position, '0', int(now)
  end
  local rest = ''
  if batch then
    rest, fingerprints = ',"batch":"' .. batch .. '"', fingerprints .. ' ' .. batch
  end
  if more and more[2] then
    rest = rest .. ',"app_version":' .. more[2]
  end
  local offset = add_line(numbers(rest), body, size)
  -- A run's record shares the seq of the event before it.
  local before = kind ~= 'run' and fingerprints or slot or call('HGET', head, seq) or ''
  slot = before .. '|' .. position .. ' ' .. partition.entry .. ' ' .. int(offset)
  fields[field_count + 1], fields[field_count + 2], field_count = seq, slot, field_count + 2
  for start = 1, #fingerprints, FINGERPRINT_LENGTH + 1 do
    fields[field_count + 1] = sub(fingerprints, start, start + FINGERPRINT_LENGTH - 1)
    fields[field_count + 2], field_count = seq, field_count + 2
  end
  if field_count > MOST_VALUES then
    save_head()
  end
  if more then
    write_overlays(more[1], more[2])
    if more[5] then
      dispatch(unpack(more[5], 1, 6))
    end
  end
end

local function forget_session(side)
  field_count = 0
  call('UNLINK', head, unpack(side))
  call('HSET', head, 'last', position .. ' 0 ' .. seq .. ' ' .. epoch .. ' ')
end

local function first_fingerprint(item)
  return sub(request[item + 1], 1, FINGERPRINT_LENGTH)
end

-- Finds the items that are in the session already, or earlier in this append. Returns them, the
-- last of the first sort, the last item that will be a new record, and whether all will be.
local function find_repeats(first, last)
  local repeats, seen, last_repeat, last_new, has_chunk = {}, {}, 0, 0, false
  for item = first, last, ITEM_FIELDS do
    local fingerprint = first_fingerprint(item)
    if request[item] == 'run' then
      last_new = item
    elseif request[item] == 'chunk' then
      has_chunk = true
    elseif seen[fingerprint] then
      repeats[item] = true
    elseif call('HEXISTS', head, fingerprint) == 1 then
      repeats[item], last_repeat = true, item
    else
      seen[fingerprint], last_new = true, item
    end
  end
  return repeats, last_repeat, last_new, not (has_chunk or next(repeats))
end

local function outcome(status, placed)
  return { status, tonumber(incarnation), tonumber(seq), tonumber(position), tonumber(epoch), placed }
end

local function place(chunk)
  return { tonumber(seq), tonumber(position), tonumber(epoch), chunk }
end

local function place_of_repeat(fingerprint)
  save_head()
  return { tonumber(call('HGET', head, fingerprint)), 0, 0, '' }
end

-- Holds end with the flush, so that the appends that they have put off keep their order.
local ended_holds = {}

local function run_append(first, last, body, options)
  local side, batch, guard, seed = options[1], options[2], options[3], options[4]
  local found = call('HMGET', head, 'last', batch or first_fingerprint(first), 'held')
  if not found[1] then
    return plant(seed) and run_append(first, last, body, options) or { 'cold', 0, 0, 0, 0 }
  end
  position, incarnation, seq, epoch, updated = match(found[1], '^(%d+) (%d+) (%d+) (%d+) (.*)')
  slot = nil
  local creates = request[first] == 'created'
  if found[2] then
    -- A long batch outgrows the window of fingerprints, so one of its own stands for all of it.
    return outcome('repeated', { { tonumber(found[2]), 0, 0, '' } })
  elseif creates ~= (incarnation == '0') then
    return outcome(creates and 'exists' or 'missing')
  elseif not creates and updated == '' and not (guard and guard[2]) then
    -- An unfinished fork is there only for those who know its incarnation.
    return outcome('missing')
  elseif found[3] and tonumber(found[3]) > now_ms and not (guard and guard[9]) then
    return outcome('held')
  end
  local repeats, last_repeat, last_new = NONE, 0, request[first] ~= 'chunk' and first or 0
  local all_new = last_new > 0
  if last - first >= ITEM_FIELDS then
    repeats, last_repeat, last_new, all_new = find_repeats(first, last)
  end
  if guard and (last_new > 0 or guard[8][1]) and not passes(guard) then
    -- If the session itself has not moved since the read, holding it would help nobody.
    if guard[9] and tonumber(position) > (guard[6] or 0) then
      call('HSET', head, 'held', int(now_ms + HOLD_MS))
    elseif found[3] then
      ended_holds[#ended_holds + 1] = head
    end
    return outcome('moved')
  elseif found[3] then
    ended_holds[#ended_holds + 1] = head
  end

  -- Where all items become records, their places follow from the head's.
  local placed, has_run = not all_new and {} or nil, false
  for item = first, last, ITEM_FIELDS do
    local kind, size, more, chunk = request[item], request[item + 3], request[item + 4], ''
    if repeats[item] then
      placed[#placed + 1] = place_of_repeat(first_fingerprint(item))
    elseif kind == 'chunk' and item < last_repeat then
      -- Viewers had this chunk when the event after it was first appended.
      placed[#placed + 1] = place('')
    else
      if kind == 'chunk' then
        chunk = write_chunk(side[2], body, size)
      else
        write_record(item, body, item == last_new and batch)
        has_run = has_run or kind == 'run'
      end
      if more and more[3] then
        track_unclosed(side[3], more[3], more[4])
      elseif kind == 'deleted' then
        forget_session(side)
      end
      if placed then
        placed[#placed + 1] = place(chunk)
      end
    end
    body = body + size
  end
  save_head()
  if has_run then
    drop_applied(side[4])
  end
  return outcome('ok', placed)
end

local life, partitions = current_life(), {}
for n = 1, #ARGV - 4 do
  partitions[n] = open_partition(KEYS[4 * n - 2], life)
end

-- A writer has one flush in flight, so a serial seen before is a resend after a lost reply, or a
-- request that the writer gave up on and that arrives late.
local last_reply = call('GET', KEYS[1]) or '0 '
local last_serial = match(last_reply, '^%d+')
if tonumber(ARGV[2]) <= tonumber(last_serial) then
  return sub(last_reply, #last_serial + 2)
end

local outcomes, at, heads = {}, 1, 4 * #partitions + 1
for n = 1, #partitions do
  local meta, log, due, active = unpack(KEYS, 4 * n - 2, 4 * n + 1)
  partition = partitions[n]
  partition.due, partition.active, partition.bodies = due, active, ARGV[4 + n]
  partition.numbers, partition.kept, partition.size = {}, {}, 0
  local appends, body = request[at], 1
  at = at + 1
  for _ = 1, appends do
    local first, nth = at + APPEND_FIELDS, #outcomes + 1
    local next_append = first + request[at] * ITEM_FIELDS
    head = KEYS[heads + nth]
    outcomes[nth] = run_append(first, next_append - 1, body, request[at + 2] or NONE)
    at, body = next_append, body + request[at + 1]
  end
  if partition.size > 0 then
    local entry = call('XADD', log, '*', 'epoch', partition.epoch_text, 'follows', partition.entry,
      'numbers', table.concat(partition.numbers), 'records', kept_bodies())
    call('HSET', meta, 'position', int(partition.position), 'entry', entry)
  end
end
for i = 1, #ended_holds do
  call('HDEL', ended_holds[i], 'held')
end
local reply = cmsgpack.pack({ sub(life, #ARGV[1] + 2), now, outcomes })
call('SET', KEYS[1], ARGV[2] .. ' ' .. reply, 'EX', ARGV[3])
return reply
