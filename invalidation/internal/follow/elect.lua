-- elect: takes, renews or gives up a follower's lease, and stores its position.
-- One key holds both, so that only the holder can move the position.
-- KEYS: the record. ARGV: token, lease in ms (0 gives it up), life of the record in ms, and, from
-- a holder, its position. Returns the stored position, or nil if the lease is not the caller's.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local record = redis.call('HMGET', KEYS[1], 'holder', 'until', 'position')
local candidate = ARGV[4] == nil
if record[1] ~= ARGV[1] and not (candidate and (tonumber(record[2]) or 0) <= now) then
  return false
end
local position = ARGV[4] or record[3] or ''
-- A full Redis lets a script write once it has deleted. The key itself must stay, as its slot may be migrating.
redis.call('HDEL', KEYS[1], 'holder')
redis.call('HSET', KEYS[1], 'position', position)
if ARGV[2] == '0' then
  redis.call('HDEL', KEYS[1], 'until')
else
  redis.call('HSET', KEYS[1], 'holder', ARGV[1], 'until', string.format('%.0f', now + ARGV[2]))
end
redis.call('PEXPIRE', KEYS[1], ARGV[3])
return position
