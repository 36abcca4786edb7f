-- invalidate: removes the record and lease of KEYS[1] and KEYS[3..], and a lock that the caller holds.
-- Given a new record it stores that, unless the key is locked or the command comes after its deadline.
-- Given a spare, it leaves a record that is no older than the write.
local lag, token, spare, record, deadline = tonumber(ARGV[5]), ARGV[6], ARGV[7], ARGV[8], tonumber(ARGV[9])

local function invalidateGuarded(key)
-- include entry.lua
  local unlocked = guard.kind == LOCK and guard.token == token
  -- A delayed copy of lock can put the token back after the lock was lost.
  local unbroken = unlocked and guard.since == tonumber(ARGV[10])
  if unlocked then guard.turn, guard.marker = now + TURN_TIME, guard.counter end
  if unlocked or guard.kind ~= LOCK then vacate() end
  if lag > 0 then
    guard.marker = math.max(guard.marker, now + lag)
    if guard.kind == LOCK then guard.counter = math.max(guard.counter, now + lag) end -- see extendLock
  end

  if storedSince(spare) or (#head == HEAD and numberIn(head, 1, 4) == tonumber(string.sub(spare, 17))) then
    saveGuard()
    return false, true
  end
  local stored = record ~= '' and guard.kind ~= LOCK and now <= deadline and not refused(save(record))
  if not stored then clear() end
  return stored or unbroken, false
end

local done, spared = false, false
for i, key in ipairs(KEYS) do
  if i ~= 2 then
    local kind = lag == 0 and record == '' and spare == '' and redis.pcall('GETRANGE', key, '1', '1')
    if kind == '' or kind == PLAIN then -- the usual case: no guard to keep or leave
      redis.call('DEL', key)
    else
      done, spared = invalidateGuarded(key)
    end
  end
end
return { publish(spare), done and 1 or 0, spared and now or 0 }
