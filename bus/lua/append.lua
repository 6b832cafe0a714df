#!lua
-- Checks, numbers, de-duplicates and writes a flush of appends: one stream entry a partition.
-- Payloads are never parsed. Each append is written whole or not at all.
--
-- KEYS[1]  the writer's last reply; the rest declare the keys that the request names
-- ARGV[2]  the flush's serial number
-- ARGV[3]  how long chunks are kept, in milliseconds
-- ARGV[4]  the request, as MessagePack (bus/appends.py has its shape)
-- Returns  MessagePack: {life, time, {one outcome an append, in the request's order}}

local REPLY_TTL_SECONDS = 120
local HEADER = '{"kind":"%s","key":%s,"seq":%d,"incarnation":%d,"position":%d,"epoch":%d,'
  .. '"appended_us":%d%s'

local chunk_ttl_ms = tonumber(ARGV[3])
local now = now_us()
local now_ms = math.floor(now / 1000)

local function parse_head(last)
  local position, incarnation, seq, epoch, updated =
    string.match(last, '^(%d+) (%d+) (%d+) (%d+) (.*)$')
  return {
    position = tonumber(position), incarnation = tonumber(incarnation), seq = tonumber(seq),
    epoch = tonumber(epoch), updated = updated, fingerprints = {}, slots = {},
  }
end

-- The session's head as this flush has left it so far. Nil if it must be seeded from history.
local function load_head(partition, key, seed)
  local head = partition.heads[key]
  if head then
    return head
  end
  local last = redis.call('HGET', key, 'last')
  if not last then
    -- A seed read before the last sweep may lack records of a head that has since come and gone.
    if not seed or seed[1] < partition.swept then
      return nil
    end
    call_with_all('HSET', key, seed[2])
    redis.call('ZADD', partition.due, now_ms, key)
    redis.call('ZADD', partition.active, 0, key)
    last = redis.call('HGET', key, 'last')
  end
  head = parse_head(last)
  head.key = key
  partition.heads[key] = head
  return head
end

local function known_seq(head, fingerprint)
  return head.fingerprints[fingerprint] or tonumber(redis.call('HGET', head.key, fingerprint))
end

local function passes(partition, head, guard)
  local seq, incarnation, position, epoch, overlays, since, since_epoch = unpack(guard, 1, 7)
  if (seq and seq ~= head.seq) or (incarnation and incarnation ~= head.incarnation)
    or (position and (position ~= head.position or epoch ~= head.epoch))
    or (since_epoch and since_epoch ~= partition.epoch) then
    return false
  end
  for _, overlay in ipairs(overlays) do
    if (tonumber(redis.call('HGET', overlay, 'last')) or partition.swept) > since then
      return false
    end
  end
  return true
end

-- `app:` versions pass 2^53, so they are compared as digits.
local function is_newer(version, stored)
  local other = stored and string.match(stored, '^%d+')
  return not other or #version > #other or (#version == #other and version > other)
end

local function write_overlays(partition, writes, app_version)
  local position = int(partition.position)
  for i = 1, #writes, 3 do
    local overlay, field, value = writes[i], writes[i + 1], writes[i + 2]
    local is_app = app_version and string.sub(field, 1, 4) == 'app:'
    if not is_app or is_newer(app_version, redis.call('HGET', overlay, field)) then
      local stored = (is_app and app_version or position) .. ' ' .. value
      if redis.call('HSET', overlay, 'last', position, field, stored) == 2 then
        redis.call('ZADD', partition.due, 'NX', now_ms, overlay)
      end
    end
  end
end

-- adk-rust's chunks wait in a list until the event with their id closes them.
local function track_unclosed(list, id, piece)
  if piece then
    redis.call('RPUSH', list, id .. piece)
  else
    local others = {}
    for _, item in ipairs(redis.call('LRANGE', list, 0, -1)) do
      if string.sub(item, 1, #id) ~= id then
        others[#others + 1] = item
      end
    end
    redis.call('UNLINK', list)
    call_with_all('RPUSH', list, others)
  end
  redis.call('PEXPIRE', list, chunk_ttl_ms)
end

-- Adds a line to the partition's entry, and returns where it starts and how long it is.
local function add_line(partition, header, body)
  local pieces, offset, length = partition.pieces, partition.size, #header + #body
  pieces[#pieces + 1] = header
  pieces[#pieces + 1] = body
  pieces[#pieces + 1] = '\n'
  partition.size = offset + length + 1
  return offset, length
end

local function format_header(kind, name, head, rest)
  return string.format(
    HEADER, kind, name, head.seq, head.incarnation, head.position, head.epoch, now, rest)
end

local function write_chunk(partition, head, name, chunks, body)
  local header = format_header('chunk', name, head, '')
  local id = redis.call(
    'XADD', chunks, 'MINID', '~', int(now_ms - chunk_ttl_ms), '*', 'record', header .. body)
  redis.call('PEXPIRE', chunks, chunk_ttl_ms)
  add_line(partition, '{"chunk":"' .. id .. '",' .. string.sub(header, 2), body)
  return id
end

local function write_record(partition, head, name, item, fingerprints)
  local kind, _, body, timestamp, writes, app_version = unpack(item, 1, 6)
  partition.position = partition.position + 1
  head.position, head.epoch, head.updated = partition.position, partition.epoch, timestamp
  if kind == 'created' then
    head.incarnation, head.seq = partition.position, 0
  elseif kind == 'event' then
    head.seq = head.seq + 1
  end
  for _, fingerprint in ipairs(fingerprints) do
    head.fingerprints[fingerprint] = head.seq
  end
  local joined = table.concat(fingerprints, ' ')
  local rest = ',"fingerprints":"' .. joined .. '"'
  if app_version then
    rest = rest .. ',"app_version":' .. app_version
  end
  local offset, length = add_line(partition, format_header(kind, name, head, rest), body)
  head.slots[#head.slots + 1] = { head.seq, joined, head.position, offset, length }
  head.changed = true
  write_overlays(partition, writes, app_version)
end

local function forget_session(head, side)
  redis.call('UNLINK', head.key, unpack(side))
  head.incarnation, head.fingerprints, head.slots = 0, {}, {}
end

local function outcome(status, head, placed)
  return { status, head.incarnation, head.seq, head.position, head.epoch, placed or {} }
end

-- Finds the items that are in the session already, or earlier in this append.
local function find_repeats(head, items)
  local repeats, seen, last_repeat, last_new = {}, {}, 0, 0
  for i, item in ipairs(items) do
    local fingerprint = item[2][1]
    if fingerprint and known_seq(head, fingerprint) then
      repeats[i], last_repeat = true, i
    elseif fingerprint and seen[fingerprint] then
      repeats[i] = true
    elseif item[1] ~= 'chunk' then
      last_new = i
      for _, each in ipairs(item[2]) do
        seen[each] = true
      end
    end
  end
  return repeats, last_repeat, last_new
end

local function run_append(partition, append)
  local key, name, items, side, batch, guard, seed = unpack(append, 1, 7)
  local head = load_head(partition, key, seed)
  if not head then
    return { 'cold', 0, 0, 0, 0, {} }
  end
  local creates = items[1][1] == 'created'
  if head.incarnation == 0 and not creates then
    return outcome('missing', head)
  end
  -- A long batch outgrows the window of fingerprints, so its last record stands for all of it.
  local batch_seq = batch and known_seq(head, batch)
  if batch_seq then
    return outcome('repeated', head, { { batch_seq, 0, 0, '' } })
  end
  local repeats, last_repeat, last_new = find_repeats(head, items)
  if creates and head.incarnation ~= 0 and not repeats[1] then
    return outcome('exists', head)
  end
  if guard and last_new > 0 and not passes(partition, head, guard) then
    return outcome('moved', head)
  end

  local placed = {}
  for i, item in ipairs(items) do
    local kind, fingerprints = item[1], item[2]
    if repeats[i] then
      placed[i] = { known_seq(head, fingerprints[1]), 0, 0, '' }
    elseif kind == 'chunk' and i < last_repeat then
      -- Viewers had this chunk when the event after it was first appended.
      placed[i] = { head.seq, head.position, head.epoch, '' }
    else
      local chunk = ''
      if kind == 'chunk' then
        chunk = write_chunk(partition, head, name, side[2], item[3])
      else
        if batch and i == last_new then
          fingerprints[#fingerprints + 1] = batch
        end
        write_record(partition, head, name, item, fingerprints)
      end
      if item[7] then
        track_unclosed(side[3], item[7], item[8])
      end
      placed[i] = { head.seq, head.position, head.epoch, chunk, item[6] }
      if kind == 'deleted' then
        forget_session(head, side)
      end
    end
  end
  return outcome('ok', head, placed)
end

local function save_head(head, entry)
  local fields = {
    'last',
    string.format(
      '%d %d %d %d %s', head.position, head.incarnation, head.seq, head.epoch, head.updated),
  }
  for _, slot in ipairs(head.slots) do
    fields[#fields + 1] = int(slot[1])
    fields[#fields + 1] = string.format('%s|%d %s %d %d', slot[2], slot[3], entry, slot[4], slot[5])
  end
  for fingerprint, seq in pairs(head.fingerprints) do
    fields[#fields + 1] = fingerprint
    fields[#fields + 1] = int(seq)
  end
  call_with_all('HSET', head.key, fields)
end

local function save_partition(partition)
  if partition.size == 0 then
    return
  end
  local entry = redis.call(
    'XADD', partition.log, '*', 'epoch', int(partition.epoch), 'records', table.concat(partition.pieces))
  redis.call('HSET', partition.meta, 'position', int(partition.position), 'entry', entry)
  for _, head in pairs(partition.heads) do
    if head.changed then
      save_head(head, entry)
    end
  end
end

local life = current_life()
local request = cmsgpack.unpack(ARGV[4])
local partitions = {}
for i, group in ipairs(request) do
  local partition = open_partition(group[1][1], life)
  partition.meta, partition.log, partition.due, partition.active = unpack(group[1])
  partition.heads, partition.pieces, partition.size = {}, {}, 0
  partitions[i] = partition
end

-- A writer has one flush in flight, so a serial seen before is a resend after a lost reply, or a
-- request that the writer gave up on and that arrives late.
local last_serial, last_reply = string.match(redis.call('GET', KEYS[1]) or '0 ', '^(%d+) (.*)$')
if tonumber(ARGV[2]) <= tonumber(last_serial) then
  return last_reply
end

local outcomes = {}
for i, partition in ipairs(partitions) do
  for _, append in ipairs(request[i][2]) do
    outcomes[#outcomes + 1] = run_append(partition, append)
  end
  save_partition(partition)
end
local reply = cmsgpack.pack({ life, now, outcomes })
redis.call('SET', KEYS[1], ARGV[2] .. ' ' .. reply, 'EX', REPLY_TTL_SECONDS)
return reply
