-- roster: the instances that may serve strong entries, scored by the end of their lease. 'born' and
-- 'touched' score negative times.
local op, lease = ARGV[1], tonumber(ARGV[2])

if op == 'leave' then return { redis.call('ZREM', key, ARGV[3]) } end
if op == 'ask-if-any' and redis.call('EXISTS', key) == 0 then return { 0 } end

redis.call('ZREMRANGEBYSCORE', key, 0, whole(now))
local born = 0 - tonumber(redis.call('ZSCORE', key, 'born') or 0)
local touched = 0 - tonumber(redis.call('ZSCORE', key, 'touched') or 0)
-- A roster that is missing, or that nobody has touched lately, may have lost members to an eviction
-- or a restart. It counts as full until their leases must have ended.
if math.abs(now - touched) > lease * 0.75 or born > now then born = now end
redis.call('ZADD', key, whole(-born), 'born', whole(-now), 'touched')

if op == 'renew' then
  local added = redis.call('ZADD', key, whole(now + lease), ARGV[3])
  redis.call('PEXPIRE', key, whole(lease * 5 / 1000))
  return { added }
end

if redis.call('PTTL', key) < 0 then redis.call('PEXPIRE', key, whole(lease * 5 / 1000)) end
local reply = redis.call('ZRANGEBYSCORE', key, 0, '+inf')
if #reply > 1 or (#reply == 1 and reply[1] ~= ARGV[3]) then
  for i = 5, #ARGV do redis.call('PUBLISH', ARGV[4], ARGV[i]) end
end
table.insert(reply, 1, math.max(born + lease - now, 0))
return reply
