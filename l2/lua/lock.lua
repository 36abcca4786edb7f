-- lock: takes a key's exclusive lock, which removes its record and lease. Readers that queued
-- behind the last lock go first.
local lag, token = tonumber(ARGV[5]), ARGV[6]

if guard.kind == LOCK and guard.token == token then return { 0, guard.since, 0 } end -- sent twice
if guard.kind == LOCK then return { 0, 0, guard.deadline - now } end
if guard.kind == TURN then
  watch()
  return { 0, 0, guard.deadline - now }
end
if readersTurn() then return { 0, 0, guard.turn - now } end

vacate()
guard.kind, guard.token, guard.since, guard.deadline, guard.waiting, guard.turn = LOCK, token, now, now + TTL, 0, 0
-- The marker is left now, so that it is there if the writer dies.
if lag > 0 then guard.marker = guard.deadline + lag end
clear()
return { announce(''), now, 0 }
