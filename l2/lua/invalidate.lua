-- invalidate: removes the record and lease of each key, and a lock that the caller holds.
-- Given a new record it stores that, unless the key is locked or marked, or the command comes after its deadline.
-- Given a spare, it leaves a record that is no older than the write. Given a mark, it lifts that.
local lag, token, spare, record, deadline = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
local ownMark, markBefore = tonumber(ARGV[7]), tonumber(ARGV[8])
local awaited, mark, covered = false, 0, 0

local function invalidateGuarded(key)
-- include entry.lua
  local unlocked = guard.kind == LOCK and guard.token == token
  -- A delayed copy of lock can put the token back after the lock was lost.
  local unbroken = unlocked and guard.since == tonumber(ARGV[6])
  awaited = awaited or guard.waiting > 0 or guard.watched > 0
  if unlocked then guard.turn, guard.marker = now + TURN_TIME, guard.counter end
  if unlocked or guard.kind ~= LOCK then vacate() end
  if guard.marker == ownMark and guard.kind ~= LOCK then guard.marker = markBefore end
  covered = guard.marker
  if lag > 0 then pushMarker(lag) end
  mark = guard.marker

  if storedSince(spare) or (#head == HEAD and numberIn(head, 1, 4) == tonumber(string.sub(spare, 17))) then
    saveGuard()
    return false, true
  end
  local marked = covered > now + lag + 1000 -- further than by a write that has ended well
  local stored = record ~= '' and guard.kind ~= LOCK and not marked and now <= deadline and not refused(save(record))
  if not stored then clear() end
  return stored or unbroken, false
end

local done, spared = false, false
for _, key in ipairs(guarded) do done, spared = invalidateGuarded(key) end
return { done and 1 or 0, spared and now or 0, awaited and 1 or 0, mark, covered }
