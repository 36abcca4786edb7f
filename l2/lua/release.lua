-- release: ends the lease on each key, and fills, keeps or drops its record. Each has two arguments: the new
-- record; and 16 characters each of the token, the grant's time and the record's end, the action, and a wake-up.
local channel = ARGV[1]

-- A full server refuses only a script's first write, so that must be one which changes nothing.
local probe = #KEYS > 1 and redis.pcall('SETRANGE', KEYS[1], '0', '')
local full = type(probe) == 'table' and string.find(probe.err or '', 'OOM', 1, true)

local function release(key, record, fields)
-- include entry.lua
  local REST_TIME = 1000000
  local token, since = string.sub(fields, 1, 16), tonumber(string.sub(fields, 17, 32))
  local action, wake = string.sub(fields, 49, 52), string.sub(fields, 53)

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

-- The usual case is a fill that nobody waits for, and its reply is 0.
local function fillQuietly(key, record, fields)
  if full or #record >= LARGE or string.sub(fields, 49, 52) ~= 'fill' then return false end
  local raw, ms = redis.pcall('GETRANGE', key, '1', '113'), math.ceil((tonumber(string.sub(fields, 33, 48)) - now) / 1000)
  return type(raw) == 'string' and ms > 0 and string.sub(raw, 1, 33) == LEASE .. string.sub(fields, 1, 32)
    and string.sub(raw, 50) == UNDISTURBED and (tonumber(string.sub(raw, 34, 49)) or 0) > now
    and redis.pcall('SET', key, FORMAT .. PLAIN .. record, 'PX', whole(ms)).ok
end

local replies = { now }
for i, key in ipairs(KEYS) do
  local record, fields = ARGV[2 * i], ARGV[2 * i + 1]
  replies[1 + i] = fillQuietly(key, record, fields) and 0 or release(key, record, fields)
end
return replies
