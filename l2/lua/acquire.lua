-- acquire: takes the lease on a key, unless there is something to read or to wait for.
local channel, wake, token, seen, queuedOn = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local epoch, counter, cleared, background = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8]), ARGV[9] ~= 'now'
local GRANTED, CHANGED, BUSY, LOCKED, RESTING = 0, 1, 2, 3, 4

local function granted() return { GRANTED, guard.since, math.max(guard.marker - now, 0), '', head ~= '' and head == seen and 1 or 0, guard.kind == TURN and 1 or 0 } end

local function leaveQueue()
  if queuedOn == '' or guard.waiting == 0 then return false end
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

if leased() and guard.token == token then return granted() end -- the client sent it twice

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

local restLeft = guard.deadline - now - (ARGV[9] == 'soon' and TURN_TIME or 0) -- whoever has failed goes last
if guard.kind == REST and background and restLeft > 0 then return { RESTING, 0, restLeft, '' } end

guard.kind = readersTurn() and TURN or LEASE
leaveQueue()
guard.token, guard.since, guard.deadline, guard.epoch, guard.counter = token, now, now + TTL, epoch, counter
local reply = saveGuard()
if refused(reply) then return reply end
return granted()
