-- record: voids whole caches or tags, ARGV[6..], in constant time each.
local channel, message, knownEpoch, knownCounter, limit = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
if behind(knownEpoch, knownCounter) then return { 0 } end -- the caller restores it first
local epoch, before = open(knownEpoch, knownCounter, false)

local function settings() return redis.call('ZRANGEBYSCORE', key, '-inf', -1) end

-- retention is for how long some cache needs each deletion of a tag.
local function retention()
  local longest = 0
  for _, member in ipairs(settings()) do longest = math.max(longest, tonumber(string.match(member, '^c:#tags=(%d+)$') or 0)) end
  return longest
end

local function raiseFloor(floor, retiring)
  if retiring then redis.call('ZADD', key, scaled(-forgotten()), 'retired:from', scaled(-math.max(floor, get('floor'))), 'retired:to') end
  put('floor', math.max(floor, get('floor')))
end

-- A mark is recorded anew while its write runs. Its name ends with its term.
local function dropSpentMarks()
  local scored = redis.call('ZRANGEBYSCORE', key, whole(5000000 - now), -1, 'WITHSCORES')
  for i = 1, #scored, 2 do
    local term = string.match(scored[i], '^c:#%l%l%l%l:' .. string.rep('%x', 32) .. '(%d+)$')
    if term and tonumber(term) - tonumber(scored[i + 1]) < now then redis.call('ZREM', key, scored[i]) end
  end
end
if string.sub(ARGV[#ARGV], 1, 8) == 'c:#mark:' then dropSpentMarks() end

local counter = math.max(before, now - 1)
for i = 6, #ARGV do
  counter = counter + 1
  local setting = string.match(ARGV[i], '^c:[^=]+=') -- such a target replaces those that begin as it does
  for _, old in ipairs(setting and settings() or {}) do
    if string.sub(old, 1, #setting) == setting and old < ARGV[i] then redis.call('ZREM', key, old) end
  end
  if ARGV[i] == 'floor' then
    raiseFloor(counter, retention() > 0)
  elseif string.sub(ARGV[i], 1, 8) == 'c:#lift:' then
    redis.call('ZREM', key, 'c:#mark:' .. string.sub(ARGV[i], 9))
  else
    void(ARGV[i], counter)
  end
end
put('counter', counter)

local excess = redis.call('ZCOUNT', key, 1, '+inf') - limit
if excess > 0 then
  local oldest, keepFor = redis.call('ZRANGEBYSCORE', key, 1, '+inf', 'WITHSCORES', 'LIMIT', 0, excess), retention()
  local floor = tonumber(oldest[#oldest])
  if keepFor > 0 then
    for i = 1, #oldest, 2 do redis.call('ZADD', key, scaled(tonumber(oldest[i + 1])), oldest[i]) end
    if now > keepFor then redis.call('ZREMRANGEBYSCORE', key, '(0', scaled(now - keepFor)) end
  end
  redis.call('ZREMRANGEBYSCORE', key, 1, whole(floor))
  raiseFloor(floor, keepFor > 0)
end
redis.call('PUBLISH', channel, message .. digits(0) .. digits(epoch) .. digits(before) .. digits(counter))
return { epoch, before, counter }
