-- permissions: returns the places, from 0, of the commands that would be refused, and runs none of them.
-- ARGV holds each command's length, then its words.
local check, refused, at, place = redis.acl_check_cmd, {}, 1, 0
if not check then return redis.error_reply('ERR that takes Redis 7') end
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  local known, allowed = pcall(check, unpack(ARGV, at + 1, last))
  if not (known and allowed) then refused[#refused + 1] = place end
  at, place = last + 1, place + 1
end
return refused
