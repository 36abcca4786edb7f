-- release: ends a lease, and fills, keeps or drops the record.
local channel, wake, token, since, action, record = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5], ARGV[6]
local REST_TIME = 1000000

-- The token alone is not proof: a delayed copy of acquire can put it back after an invalidation.
if not leased() or guard.token ~= token or guard.since ~= since then return { 0 } end

local watched = guard.watched > 0
if guard.kind == TURN then
  guard.turn = now + TURN_TIME
  -- Or a queued reader that has gone would let others take turns for as long as their loads fail.
  if action ~= 'fill' then guard.waiting = math.max(guard.waiting - 1, 0) end
end
vacate()
if action == 'rest' then guard.kind, guard.deadline = REST, now + REST_TIME end
local noRoom = action ~= 'drop' and refused(action == 'fill' and insist(save, record) or saveGuard())
if action == 'drop' or noRoom then clear() end
if watched then redis.call('PUBLISH', channel, wake) end
return { 1, noRoom and 1 or 0 }
