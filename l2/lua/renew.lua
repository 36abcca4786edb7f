-- renew: extends a lease or lock that its holder still has.
local token, since, lag = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
if guard.token ~= token or guard.since ~= since then return { 0 } end

guard.deadline = now + TTL
if guard.kind ~= LOCK then
  saveGuard()
  return { 1 }
end
if lag > 0 then guard.marker = guard.deadline + lag end
clear()
return { 1 }
