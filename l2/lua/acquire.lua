-- acquire: takes the lease on each key, unless there is something to read or to wait for. Each has one argument:
-- 16 characters each of the token, epoch, counter, last Clear and the lock that it queued on; n, s or l for a
-- lease that is wanted now, soon or last; the head of the record that it has seen, after its length; a wake-up.
local channel = ARGV[1]

local function acquire(key, fields)
-- include entry.lua
  local GRANTED, CHANGED, BUSY, LOCKED, RESTING = 0, 1, 2, 3, 4
  local function number(at) return tonumber(string.sub(fields, at, at + 15)) end
  local token, epoch, counter, cleared = string.sub(fields, 1, 16), number(17), number(33), number(49)
  local queuedOn, urgency, seenEnd = string.sub(fields, 65, 80), string.sub(fields, 81, 81), 82 + string.byte(fields, 82)
  local seen, wake, background = string.sub(fields, 83, seenEnd), string.sub(fields, seenEnd + 1), urgency ~= 'n'

  local function granted() return { GRANTED, guard.since, math.max(guard.marker - now, 0), '', head ~= '' and head == seen and 1 or 0, guard.kind == TURN and 1 or 0 } end

  local function leaveQueue()
    if queuedOn == NOBODY or guard.waiting == 0 then return false end
    guard.waiting = guard.waiting - 1
    return true
  end

  if guard.kind == LOCK then
    if queuedOn ~= guard.token and not background then
      guard.waiting = guard.waiting + 1
      saveGuard()
    end
    return { LOCKED, 0, guard.deadline - now, guard.token }
  end

  if leased() and guard.token == token then -- sent twice; its holder counts the term from now
    guard.deadline = now + TTL
    saveGuard()
    return granted()
  end

  if head ~= '' and head ~= seen then
    local entry = large() and '' or redis.call('GET', key) -- a large one is read in a round trip of its own
    if leaveQueue() then
      saveGuard()
      if guard.waiting == 0 then redis.call('PUBLISH', channel, wake) end
    end
    return { CHANGED, 0, 0, entry }
  end

  -- A load from before a Clear can fill nothing of use, so nobody waits for it.
  if leased() and guard.epoch >= epoch and guard.counter >= cleared then
    if guard.watched == 0 then -- asks the holder to publish when it lets go
      guard.watched = 1
      saveGuard()
    end
    return { BUSY, 0, guard.deadline - now, '' }
  end

  local restLeft = guard.deadline - now - (urgency == 's' and TURN_TIME or 0) -- whoever has failed goes last
  if guard.kind == REST and background and restLeft > 0 then return { RESTING, 0, restLeft, '' } end

  guard.kind = readersTurn() and TURN or LEASE
  leaveQueue()
  guard.token, guard.since, guard.deadline, guard.epoch, guard.counter = token, now, now + TTL, epoch, counter
  saveGuard()
  return granted()
end

-- The usual case is that there is no key, and its reply is 0. If all are, the reply is just the time.
local replies, usual, term = { now }, true, digits(now) .. digits(now + TTL) .. UNDISTURBED
for i, key in ipairs(KEYS) do
  local fields = ARGV[1 + i]
  local set = string.byte(fields, 82) == 0 and
    redis.pcall('SET', key, FORMAT .. LEASE .. string.sub(fields, 1, 16) .. term .. string.sub(fields, 17, 48), 'NX', 'PX', '2000')
  replies[1 + i] = set and set.ok and 0 or acquire(key, fields)
  usual = usual and replies[1 + i] == 0
end
return usual and now or replies
