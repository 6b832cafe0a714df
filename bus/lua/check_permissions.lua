#!lua flags=no-writes
-- Finds the commands that this user may not run, without running any.
--
-- ARGV     each a command with its arguments, parted by spaces
-- Returns  those that the user's ACL denies

local denied = {}
for _, call in ipairs(ARGV) do
  local words = {}
  for word in string.gmatch(call, '%S+') do
    words[#words + 1] = word
  end
  local answered, allowed = pcall(redis.acl_check_cmd, unpack(words))
  if answered and not allowed then
    denied[#denied + 1] = call
  end
end
return denied
