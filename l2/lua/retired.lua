-- A deletion that is pruned from the tags can be retired: it stays in the control record, with its counter
-- scaled to below 1, where no instance mirrors it. 'retired:to' is the floor as pruning last left it.
-- Whoever raises the floor in another way forgets deletions, and 'retired:from' keeps that floor.
local SCALE = 2 ^ 53
local function scaled(counter) return string.format('%.17g', counter / SCALE) end

local function counterOf(member)
  local score = math.abs(tonumber(redis.call('ZSCORE', key, member) or 0))
  return score < 1 and score * SCALE or score
end

-- forgotten is the counter up to which deletions may be missing.
local function forgotten()
  local floor = counterOf('floor')
  return floor > counterOf('retired:to') and floor or counterOf('retired:from')
end
