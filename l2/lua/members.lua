-- members: who is alive, and what each has set on its caches. The key is a hash:
--
--   ID         16 digits each of its last renewal and the version that it has applied; 1 if its outbox is empty; its profile
--   p:PROFILE  a line for each of such a member's caches: its name, whether it has Normalize, and its other settings
--   settings   the lines of all members, each after 16 digits of when it joined a line that differed
--   state      FIELDS, in 16 digits each
local op, id = ARGV[1], ARGV[2]
local TERM, SWEEP_EVERY, MOST_BYTES = 2000000, 500000, 65536
local FIELDS = { 'version', 'acknowledged', 'count', 'swept', 'born', 'touched', 'steadySince', 'steadyUntil' }

local found = redis.pcall('HMGET', key, 'state', id)
redis.call('PEXPIRE', key, 1, 'GT') -- changes nothing, and lets later writes pass on a full server
if found.err or not (found[1] and #found[1] == 16 * #FIELDS and string.find(found[1], '^%d+$')) then
  if found.err or found[1] then redis.call('DEL', key) end
  found = {}
end
if op == 'leave' then
  if found[2] then redis.call('HDEL', key, id) end
  return { 1 }
end

local version, idle, profile, lines, steadyFor, waits = tonumber(ARGV[3]), ARGV[4], ARGV[5], ARGV[6], tonumber(ARGV[7]), ARGV[8] == '1'
local channel, notice = ARGV[9], ARGV[10]
local state = {}
for i, field in ipairs(FIELDS) do state[field] = found[1] and tonumber(string.sub(found[1], 16 * i - 15, 16 * i)) or 0 end

-- Redis has answered since born. Some member has had all of Redis from steadySince to steadyUntil.
if math.abs(now - state.touched) > TERM * 0.5 then state.born = now end
state.touched = now
if steadyFor >= 0 then
  local since = now - steadyFor
  state.steadySince, state.steadyUntil = since <= state.steadyUntil and math.min(since, state.steadySince) or since, now
end
local young = now - state.born < TERM

local function settings() return redis.call('HGET', key, 'settings') or '' end
local function nameOf(line) return string.match(line, '^%S*') end
local function spellingOf(line) return string.match(line, '^%S* ?%S*') end

-- A member that ends with an empty outbox, while another has Redis, takes nothing with it.
local function plainCrash(renewed, wasIdle)
  return wasIdle and state.steadySince <= renewed and state.steadyUntil > renewed + TERM * 0.75
end

-- census removes the members that have lapsed, and returns the lines of the others. A lapse that may have
-- lost invalidations gives each of that member's caches the line 'NAME stale'.
local function census()
  local all, profiles, used, wanted = redis.call('HGETALL', key), {}, {}, {}
  for i = 1, #all, 2 do
    if string.sub(all[i], 1, 2) == 'p:' then profiles[string.sub(all[i], 3)] = all[i + 1] end
  end
  state.count, state.acknowledged, state.swept = 0, state.version, now
  for i = 1, #all, 2 do
    local renewed, applied = tonumber(string.sub(all[i + 1], 1, 16)), tonumber(string.sub(all[i + 1], 17, 32))
    if #all[i] == 16 and renewed and applied then
      local its = string.sub(all[i + 1], 34)
      if math.abs(now - renewed) <= TERM then
        used[its], state.count, state.acknowledged = true, state.count + 1, math.min(state.acknowledged, applied)
      elseif young then -- or an outage would lapse everyone
        used[its] = true
      else
        if not plainCrash(renewed, string.sub(all[i + 1], 33, 33) == '1') then
          for line in string.gmatch(profiles[its] or '', '[^\n]+') do wanted[nameOf(line) .. ' stale'] = 'anew' end
        end
        redis.call('HDEL', key, all[i])
      end
    end
  end
  for its, text in pairs(profiles) do
    if not used[its] then redis.call('HDEL', key, 'p:' .. its) end
    for line in string.gmatch(used[its] and text or '', '[^\n]+') do wanted[line] = 'kept' end
  end
  return wanted
end

-- sweep lets a line go once its cache has members and none of them has it. While the cache has none,
-- nothing is written to it, and its lines stay for those who come next, as far as there is room.
local function sweep()
  local wanted, old, inUse, listed, next, differs = census(), settings(), {}, {}, {}, false
  local newVersion = math.max(now, state.version + 1)
  for line, how in pairs(wanted) do
    if how == 'kept' then inUse[nameOf(line)], inUse[spellingOf(line)] = true, true end
  end
  for line in string.gmatch(old, '%d+ (%S+ %a+) ') do -- writes under one spelling have missed the other's entries
    if inUse[nameOf(line)] and not inUse[line] then wanted[nameOf(line) .. ' stale'] = 'anew' end
  end
  for since, line in string.gmatch(old, '(%d+) ([^\n]+)') do
    local stale, used = string.sub(line, -6) == ' stale', inUse[nameOf(line)]
    local stays = wanted[line] or (used and stale) or (not used and #old < MOST_BYTES)
    if stays and wanted[line] ~= 'anew' then next[#next + 1], wanted[line] = since .. ' ' .. line, nil end
    listed[nameOf(line)] = listed[nameOf(line)] or not stale
  end
  for line, how in pairs(wanted) do
    local joins = how == 'anew' or listed[nameOf(line)]
    next[#next + 1], differs = digits(joins and newVersion or 0) .. ' ' .. line, differs or joins
  end
  next = table.concat(next, '\n') .. '\n'
  if next == old then return end
  state.version = newVersion
  redis.call('HSET', key, 'settings', next)
  if differs then redis.call('PUBLISH', channel, notice) end
end

redis.call('HSET', key, id, digits(now) .. digits(version) .. idle .. profile)
local due = math.abs(now - state.swept) >= (waits and SWEEP_EVERY / 25 or SWEEP_EVERY)
if not found[2] or string.sub(found[2], 34) ~= profile then
  redis.call('HSET', key, 'p:' .. profile, lines)
  local known = settings()
  for line in string.gmatch(lines, '[^\n]+') do due = due or not string.find(known, ' ' .. line .. '\n', 1, true) end
end
if due then sweep() end

local parts = {}
for i, field in ipairs(FIELDS) do parts[i] = digits(state[field]) end
redis.call('HSET', key, 'state', table.concat(parts))
return { state.version, state.acknowledged, state.count, young and 1 or 0, state.version ~= version and settings() or '' }
