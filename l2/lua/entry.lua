-- Reads the entry's guard, and gives the means to store it again.
local FIELDS = { 'since', 'deadline', 'marker', 'turn', 'waiting', 'watched', 'epoch', 'counter' }
local NOBODY = '0000000000000000'
local TURN_TIME = 100000 -- for queued readers, then the oldest writer, to come back after an unlock

local guard = { kind = IDLE, token = NOBODY, since = 0, deadline = 0, marker = 0, turn = 0, waiting = 0, watched = 0, epoch = 0, counter = 0 }
local head, start = '', 0 -- the record's first bytes, and their offset

local function parse()
  local raw = redis.pcall('GETRANGE', key, '0', HEAD_END)
  if type(raw) ~= 'string' or #raw < 2 or string.sub(raw, 1, 1) ~= FORMAT then return end
  local kind = string.sub(raw, 2, 2)
  if kind == PLAIN then
    start = 2
  elseif #raw >= 2 + GUARD then
    start = 2 + GUARD
    if string.find(string.sub(raw, 19, start), '^%d+$') then
      guard.kind, guard.token = kind, string.sub(raw, 3, 18)
      for i, field in ipairs(FIELDS) do guard[field] = tonumber(string.sub(raw, 3 + 16 * i, 18 + 16 * i)) end
    end
  else
    return
  end
  head = string.sub(raw, start + 1, start + HEAD)
end
parse()

-- guard.watched is 1 if a reader waits for the lease, or the time since which the oldest writer waits.
local function vacate()
  guard.kind, guard.token, guard.since, guard.deadline = IDLE, NOBODY, 0, 0
  if guard.watched == 1 then guard.watched = 0 end
end

-- A deadline too far ahead means that the clock went back, and must not hold the key for as long.
if guard.deadline <= now or guard.deadline > now + 2 * TTL then vacate() end
if guard.turn > now + TTL then guard.turn = 0 end

local function leased() return guard.kind == LEASE or guard.kind == TURN end
local function readersTurn() return guard.waiting > 0 and now < guard.turn end
local function guardEnd()
  return math.max(guard.deadline, guard.marker, (guard.waiting > 0 or guard.watched > 1) and guard.turn or 0)
end

local function guardBytes()
  local parts = { FORMAT, guard.kind, guard.token }
  for i, field in ipairs(FIELDS) do parts[3 + i] = digits(guard[field]) end
  return table.concat(parts)
end

local function numberIn(record, from, to)
  local n = 0
  for i = from, to do n = n * 256 + string.byte(record, i) end
  return n
end

-- A spare is empty, or 16 digits each of a write's time and of the checksum of what it stored. A record
-- from the future means that the clock went back.
local function storedSince(spare)
  if spare == '' or #head < HEAD then return false end
  local stored = numberIn(head, 12, 17) * 1000
  return stored > tonumber(string.sub(spare, 1, 16)) and stored <= now
end

-- life is how many milliseconds the key must stay for the record and the guard; nil is forever.
local function life(record)
  local ends = 0
  if #record >= HEAD then
    ends = numberIn(record, 6, 11)
    if ends == 0 then return nil end
  end
  return math.ceil((math.max(ends * 1000, guardEnd()) - now) / 1000)
end

local function refused(reply) return type(reply) == 'table' and reply.err ~= nil end
local function large() return redis.call('GETRANGE', key, LARGE_TEXT, LARGE_TEXT) ~= '' end

-- save stores the guard and a record, which may be empty. A full server refuses it, unless the
-- script has already made a write.
local function save(record)
  local ms = life(record)
  if ms and ms <= 0 then return redis.call('DEL', key) end
  local value = #record >= LARGE and guardBytes() or (guardEnd() > now and guardBytes() or FORMAT .. PLAIN) .. record
  local reply = ms and redis.pcall('SET', key, value, 'PX', whole(ms)) or redis.pcall('SET', key, value)
  if #record >= LARGE and not refused(reply) then return redis.pcall('SETRANGE', key, #value, record) end -- spares Lua a copy
  return reply
end

-- clear stores the guard alone, also on a full server. It must not delete the key first: a migrating
-- slot refuses every command on a key that is gone.
local function clear()
  if guardEnd() <= now then return redis.call('DEL', key) end
  local ms = whole(life(''))
  redis.call('PEXPIRE', key, ms) -- a write that a full server takes
  redis.call('SET', key, guardBytes(), 'PX', ms)
end

-- insist makes a write to a key that has a record also on a full server. Otherwise that record could be
-- neither leased nor refreshed, and would come back after each load.
local function insist(write, ...)
  local reply = write(...)
  if not refused(reply) or head == '' then return reply end
  redis.call('PEXPIRE', key, 1, 'GT') -- a write that changes nothing
  return write(...)
end

-- saveGuard stores the guard and keeps the record, in place where it can. A full server takes it too: it is
-- small and brief, and without leases every read of the key would be a load.
local function saveGuard()
  if head == '' then return clear() end
  if start == 2 or (guardEnd() <= now and not large()) then return insist(save, redis.call('GETRANGE', key, start, -1)) end
  local reply, ms = insist(redis.pcall, 'SETRANGE', key, 0, guardBytes()), life(head)
  if ms then redis.call('PEXPIRE', key, whole(ms)) end
  return reply
end

-- pushMarker always changes the marker, so that a write which has marked the key sees that it is not alone.
local function pushMarker(lag)
  guard.marker = math.max(guard.marker + 1, now + lag)
  if guard.kind == LOCK then guard.counter = math.max(guard.counter + 1, now + lag) end -- see extendLock
end

-- extendLock begins a lock's next term. The marker is left now, so that it is there if the writer
-- dies. A lock has no stamp, so guard.counter keeps the marker that must outlast the unlock.
local function extendLock(lag)
  guard.deadline = now + TTL
  if lag > 0 then guard.marker = math.max(guard.marker, guard.deadline + lag) end
  clear()
end
