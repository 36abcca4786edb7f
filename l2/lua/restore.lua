-- restore: gives the control record back a page of the records that it has lost, ARGV[6..]: target, counter.
-- It lowers nothing. One instance does this at a time, and only its last page makes the record count as whole.
local first, last, epoch, counter, marker = ARGV[1] == '1', ARGV[2] == '1', tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]
local CLAIM, SCALE = 2000000, 2 ^ 53 -- a score above -1 is mirrored by nobody

local claimLeft = get('restoring') * SCALE - now
if first and claimLeft > 0 and claimLeft <= 2 * CLAIM then return { 0 } end

for i = 6, #ARGV, 2 do
  local at = tonumber(ARGV[i + 1])
  if math.abs(get(ARGV[i])) < at then void(ARGV[i], at) end
end
if not last then
  redis.call('ZADD', key, string.format('%.17g', -(now + CLAIM) / SCALE), 'restoring')
  return { 1 }
end
counter = math.max(counter + 1, get('counter') + 1, now)
put('epoch', math.max(epoch, get('epoch')))
put('counter', counter)
put(marker, counter)
redis.call('ZREM', key, 'restoring')
return { 1 }
