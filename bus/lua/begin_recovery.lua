#!lua flags=allow-oom
-- Opens the recovery of a partition. Its ticket dates what the caller then reads from history:
-- no append can happen between this script and the end of the recovery.
--
-- KEYS[1]  meta
-- ARGV     2 a random number, 3 the deployment's id, 4 the stored format
-- Returns  the ticket, or '' if the partition needs no recovery

local life = current_life()
local known, deployment, newest, ticket =
  unpack(redis.call('HMGET', KEYS[1], 'life', 'deployment', 'format', 'ticket'))
if deployment and deployment ~= ARGV[3] then
  return redis.error_reply('FOREIGN ' .. KEYS[1])
end
-- The format is part of a life, so every script sends an older process here after an upgrade.
if (tonumber(newest) or 0) > tonumber(ARGV[4]) then
  return redis.error_reply('NEWER ' .. KEYS[1])
end
if known == life then
  return ''
end
if not ticket or string.sub(ticket, 1, #life) ~= life then
  ticket = life .. ' ' .. ARGV[2]
  redis.call('HSET', KEYS[1], 'deployment', ARGV[3], 'format', ARGV[4], 'ticket', ticket)
end
return ticket
