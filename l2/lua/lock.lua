-- lock: takes a key's exclusive lock, which removes its record and lease. Readers that queued
-- behind the last lock go first, then the writer that has waited longest.
local lag, token, waitingSince, queues = tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[4]), ARGV[5] == '1'

if guard.kind == LOCK and guard.token == token then -- sent twice; its holder counts the term from now
  extendLock(lag)
  return { guard.since, 0 }
end

local behindOlder = guard.watched > 1 and guard.watched < waitingSince
local busyUntil = 0
if guard.kind == LOCK or guard.kind == TURN then
  busyUntil = guard.deadline
elseif guard.waiting > 0 or behindOlder then
  busyUntil = guard.turn
end
if busyUntil > now then
  if queues and not behindOlder and guard.watched ~= waitingSince then
    guard.watched = waitingSince
    saveGuard()
  end
  return { 0, busyUntil - now, guard.since }
end

guard.kind, guard.token, guard.since = LOCK, token, now
guard.waiting, guard.turn, guard.watched = 0, 0, 0
guard.counter = guard.marker
extendLock(lag)
return { now, 0 }
