-- release: ends the lease on each key, and fills, keeps or drops its record.
local channel = ARGV[1]

-- A full server refuses only a script's first write, so that must be one which changes nothing.
local probe = #disturbed > 1 and redis.pcall('SETRANGE', KEYS[disturbed[1]], '0', '')
local full = type(probe) == 'table' and string.find(probe.err or '', 'OOM', 1, true)

local function release(key, record, fields)
-- include entry.lua
  local REST_TIME = 1000000
  local token, since = string.sub(fields, 2, 17), tonumber(string.sub(fields, 18, 33))
  local action, wake = string.sub(fields, 114, 117), string.sub(fields, 118)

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
  local noRoom = action == 'fill' and ((full and head == '') or refused(insist(save, record)))
  if action == 'keep' or action == 'rest' then saveGuard() end
  if action == 'drop' or noRoom then clear() end
  if watched then redis.call('PUBLISH', channel, wake) end
  return { 1, noRoom and 1 or 0 }
end

for _, i in ipairs(disturbed) do
  local content = ARGV[3 * i - 1]
  replies[1 + i] = release(KEYS[i], ARGV[3 * i + 1] == '0' and content or string.sub(content, 3), ARGV[3 * i])
end
return replies
