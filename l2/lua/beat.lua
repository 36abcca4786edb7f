-- beat: the heartbeat. It echoes, and returns a page of the control records that the caller lacks. If Redis
-- has less than the caller knows of, it says so, unless the caller has given up restoring that.
local inbox, echo, channel, notice = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local knownEpoch, knownCounter, since, page = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7]), ARGV[8]
local restores, spoiltEpoch = ARGV[9] == '1', tonumber(ARGV[10])

if echo ~= '' then redis.call('PUBLISH', inbox, echo) end
if restores and behind(knownEpoch, knownCounter) then return { now, 0, get('epoch') == knownEpoch and get('counter') or 0 } end

local epoch, counter, fresh = open(knownEpoch, knownCounter, get('epoch') <= spoiltEpoch)
if fresh then redis.call('PUBLISH', channel, notice) end

if epoch ~= knownEpoch then since = 0 end
local others, tags = {}, {}
if counter > since then
  others = redis.call('ZRANGEBYSCORE', key, '-inf', whole(-since - 1), 'WITHSCORES')
  tags = redis.call('ZRANGEBYSCORE', key, whole(since + 1), '+inf', 'WITHSCORES', 'LIMIT', 0, page)
end
return { now, epoch, counter, others, tags }
