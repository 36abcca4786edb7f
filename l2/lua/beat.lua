-- beat: the heartbeat. It echoes, checks that Redis still has every write that the caller knows of
-- (ARGV[9..]: lane, count), and returns a page of the control records that the caller lacks.
local inbox, echo, channel, notice = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local knownEpoch, knownCounter, since, page = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7]), ARGV[8]

local lost = false
for i = 9, #ARGV, 2 do
  if tonumber(redis.call('HGET', KEYS[2], ARGV[i]) or 0) < tonumber(ARGV[i + 1]) then
    lost = true
    redis.call('HSET', KEYS[2], ARGV[i], ARGV[i + 1]) -- the new epoch makes up for it
  end
end

local epoch, counter, fresh = open(knownEpoch, knownCounter, lost)
if fresh then redis.call('PUBLISH', channel, notice) end
if echo ~= '' then redis.call('PUBLISH', inbox, echo) end

if epoch ~= knownEpoch then since = 0 end
local others, tags = {}, {}
if counter > since then
  others = redis.call('ZRANGEBYSCORE', key, '-inf', whole(-since - 1), 'WITHSCORES')
  tags = redis.call('ZRANGEBYSCORE', key, whole(since + 1), '+inf', 'WITHSCORES', 'LIMIT', 0, page)
end
return { now, epoch, counter, others, tags }
