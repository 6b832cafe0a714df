#!lua flags=allow-oom
-- Reserves sessions whose next run can start, longest waiting first. A reservation only keeps
-- workers from racing: it lapses by itself, and the append that starts a run is what decides.
--
-- KEYS     meta, queued and stopping of each partition
-- ARGV     2 how many, 3 the reservation in milliseconds, then the apps to serve (none for all)
-- Returns  {the sessions reserved, every run that is asked to stop}

local PAGE = 200

local life, now_ms, wanted = current_life(), math.floor(now_us() / 1000), tonumber(ARGV[2])
local apps, candidates, stopping = {}, {}, {}
for i = 4, #ARGV do
  apps[ARGV[i]] = true
end

for i = 1, #KEYS, 3 do
  open_partition(KEYS[i], life)
  local queued, offset, found = KEYS[i + 1], 0, 0
  while found < wanted do
    local page = redis.call(
      'ZRANGEBYSCORE', queued, '-inf', int(now_ms), 'WITHSCORES', 'LIMIT', offset, PAGE)
    for n = 1, #page, 2 do
      if found < wanted and (#ARGV == 3 or apps[string.match(page[n], '^%Z*')]) then
        candidates[#candidates + 1], found = { tonumber(page[n + 1]), queued, page[n] }, found + 1
      end
    end
    if #page < 2 * PAGE then
      break
    end
    offset = offset + PAGE
  end
  for _, run in ipairs(redis.call('SMEMBERS', KEYS[i + 2])) do
    stopping[#stopping + 1] = run
  end
end

table.sort(candidates, function(a, b) return a[1] < b[1] end)
-- Left out of the append-only file, so that a run does not wait for one more fsync.
redis.set_repl(redis.REPL_NONE)
local reserved = {}
for n = 1, math.min(wanted, #candidates) do
  local _, queued, session = unpack(candidates[n])
  redis.call('ZADD', queued, now_ms + ARGV[3], session)
  reserved[n] = session
end
return { reserved, stopping }
