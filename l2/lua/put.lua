-- put: stores a value that cannot be loaded again, in place of the old one. If it cannot, it changes nothing.
local lag, spare, record, deadline = tonumber(ARGV[1]), ARGV[3], ARGV[4], tonumber(ARGV[5])
local STORED, LOCKED, TOO_LATE, SUPERSEDED, NO_ROOM, OUTDATED = 1, 2, 3, 4, 5, 6

-- A Clear between the two stamps would void the new record, and the one that it replaces would be lost.
-- A counter far in the future means that the clock went back.
local function stampedLater()
  local counter = #head == HEAD and numberIn(head, 40, 47) or 0
  return counter > numberIn(record, 40, 47) and counter <= now + TTL
end

if guard.kind == LOCK then return { LOCKED } end
if now > deadline then return { TOO_LATE } end
if storedSince(spare) then return { SUPERSEDED, now } end
if stampedLater() then return { OUTDATED, now } end

vacate()
if lag > 0 then guard.marker = math.max(guard.marker, now + lag) end
if refused(save(record)) then return { NO_ROOM } end
return { STORED }
