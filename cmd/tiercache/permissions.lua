-- permissions: tiercache doctor. Returns the places, from 0, of the commands that would be refused.
local check, refused = redis.acl_check_cmd, {}
if not check then return redis.error_reply('ERR that takes Redis 7') end
for i, command in ipairs(cjson.decode(ARGV[1])) do
  local known, allowed = pcall(check, unpack(command))
  if not (known and allowed) then refused[#refused + 1] = i - 1 end
end
return refused
