-- log: one master's log of writes. KEYS are the capped stream and its term record. The script appends the
-- caller's entries, tells which of its marks the log has, and publishes what is due.
--
-- An entry's number is the last one's plus its size in units, and its token never repeats. A new log begins
-- at the present time in microseconds, so that to an old mark it looks like one that has been trimmed.
local stream, termKey = KEYS[1], KEYS[2]
local mode, channel, tag, salt, members, marks = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5], tonumber(ARGV[6])
local FIRST_MARK = 7 -- each is a number and a token; the entries follow, or for a check the last claim that the caller knows of, and its id
local SPAN, UNIT = 100000, 64

-- The term record begins with the newest entry's mark, the last published mark, and when the next batch is
-- due. Only a check reads the rest.
local record = redis.pcall('GET', termKey)
local head, headToken, published, publishedToken, dueAt, rest
if type(record) == 'string' and #record == 168 then
  head, headToken, published, publishedToken, dueAt, rest = string.match(record, '^(%d+):(........)(%d+):(........)(%d+):(.*)$')
end

-- A resent call has the same salt, and differs in its time.
local token = salt .. string.char(now % 256, math.floor(now / 256) % 256, math.floor(now / 65536) % 256)

local function begin()
  redis.call('DEL', stream, termKey)
  head, headToken, rest = digits(now), token, string.rep('0', 101)
  published, publishedToken, dueAt = head, token, head
  redis.call('XADD', stream, head .. '-0', 'e', token .. '\0\12\0\0\0\0\0\0\0\0B\0\0\0')
end

local function verdicts()
  local found, first = '', nil
  for i = FIRST_MARK, FIRST_MARK + 2 * marks - 1, 2 do
    local number, stored = ARGV[i], headToken
    if number ~= head then
      local entry = redis.call('XRANGE', stream, number, number)[1]
      stored = entry and string.sub(entry[2][2], 1, 8)
    end
    if not stored then first = first or tonumber(string.match(redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1][1], '^%d+')) end
    found = found .. (stored == ARGV[i + 1] and 'h' or (not stored and tonumber(number) < first) and '?' or 'l')
  end
  return found
end

local function varint(n)
  if n < 128 then return string.char(n) end
  return string.char(n % 128 + 128) .. varint(math.floor(n / 128))
end

-- publish sends the entries as one message, and again as one for each cache, which the last release reads.
local function publish(entries)
  local NOBODY, batch, caches, keys = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0', publishedToken .. table.concat(entries), {}, {}
  local listeners = redis.call('PUBLISH', channel, '\1W' .. NOBODY .. '\4#log\2' .. varint(#tag) .. tag .. varint(#batch) .. batch .. published)
  for _, entry in ipairs(entries) do
    local action, count, length = string.byte(entry, 19, 21)
    if action == 75 then -- K
      local name = string.sub(entry, 22, 21 + length)
      if not keys[name] then caches[#caches + 1], keys[name] = name, { count = 0 } end
      local texts = keys[name]
      texts[#texts + 1], texts.count = string.sub(entry, 23 + length + string.byte(entry, 22 + length)), texts.count + count
    end
  end
  for _, name in ipairs(caches) do
    redis.call('PUBLISH', channel, '\1K' .. NOBODY .. varint(#name) .. name .. varint(keys[name].count) .. table.concat(keys[name]))
  end
  -- A message costs Redis about 7 microseconds for each listener. This keeps that to a quarter of its time.
  local pause = math.min(30 * math.max(listeners, tonumber(members)), 250000)
  published, publishedToken = head, headToken
  if pause >= 1000 then dueAt = digits(now + pause) end
end

-- publishIfDue returns for how long entries are still held. A time far ahead means that the clock went back.
local function publishIfDue(urgent, own)
  if head == published then return 0 end
  local left = tonumber(dueAt) - now
  if left > 0 and left <= 250000 and not urgent and tonumber(head) - tonumber(published) < 4096 then return left end
  local entries = own or {}
  for i, entry in ipairs(own and {} or redis.call('XRANGE', stream, published .. '-1', '+')) do entries[i] = entry[2][2] end
  publish(entries)
  return 0
end

local function save()
  local changed = head .. ':' .. headToken .. published .. ':' .. publishedToken .. dueAt .. ':' .. rest
  if changed ~= record then redis.call('SET', termKey, changed) end
end

redis.call('PEXPIRE', termKey, '1', 'GT') -- changes nothing: it fails on a replica, and lets later writes pass on a full server

if mode == 'append' then
  local function add(call, entry)
    local number = tonumber(head) + 1 + math.floor(#entry / UNIT)
    local id = digits(number)
    if type(call('XADD', stream, 'NOMKSTREAM', 'MINID', '~', digits(number - SPAN), id .. '-0', 'e', entry)) ~= 'string' then return false end
    head, headToken = id, token
    return true
  end

  local entries = {}
  for i = FIRST_MARK + 2 * marks, #ARGV do entries[#entries + 1] = token .. ARGV[i] end
  local before, beforeToken = head, headToken
  if not (head and add(redis.pcall, entries[1])) then
    begin()
    before, beforeToken = head, headToken
    add(redis.call, entries[1])
  end
  for i = 2, #entries do add(redis.call, entries[i]) end
  local first = before == published -- its writer is the one to call again when the batch is due
  local held = publishIfDue(false, first and entries or nil)
  save()
  return before .. beforeToken .. token .. digits(held) .. (first and '1' or '0') .. verdicts()
end

-- A check. The rest of the record is the term, when the log was last checked as its master's own, when a
-- replay was last claimed and by whom, and the server's replication id.
local last = head and redis.pcall('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
local sound = last and tonumber(string.match(last[1], '^%d+')) == tonumber(head) and string.sub(last[2][2], 1, 8) == headToken and string.find(string.sub(rest, 1, 45), '^%d+$')
if mode == 'check-former' and not (sound and math.abs(now - tonumber(string.sub(rest, 14, 29))) < 10000000) then
  redis.call('DEL', stream, termKey)
  return {}
end
if not sound then begin() end

local server, may = '', redis.acl_check_cmd
if not may or select(2, pcall(may, 'INFO', 'replication')) == true then
  local info = redis.pcall('INFO', 'replication')
  server = type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or ''
  if #server ~= 40 then server = '' end
end

local term, touched, claimed = tonumber(string.sub(rest, 1, 13)), tonumber(string.sub(rest, 14, 29)), tonumber(string.sub(rest, 30, 45))
local claimant, before, caller = string.sub(rest, 46, 61), string.sub(rest, 62), ARGV[#ARGV]
local found, opens = verdicts(), term == 0 or (server ~= '' and server ~= before)
local first = string.find(found, '[^h]') and claimed <= tonumber(ARGV[#ARGV - 1])
if first then opens, claimed, claimant = opens or string.find(found, 'l'), math.max(now, tonumber(ARGV[#ARGV - 1]) + 1), caller end
if opens then term = term + 1 end
if mode ~= 'check-former' and math.abs(now - touched) > 1000000 then touched = now end
rest = string.format('%013.0f', term) .. digits(touched) .. digits(claimed) .. claimant .. (server ~= '' and server or before)

local held = publishIfDue(mode == 'flush')
save()
return { server, head, headToken, published, term, found, claimant == caller and 1 or 0, held, claimed }
