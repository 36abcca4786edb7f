-- beat: the heartbeat. It echoes, checks that Redis still has every write that the caller knows of
-- (ARGV[10..]: lane, count), and returns a page of the control records that the caller lacks. To a
-- caller that mends, it reports a loss; for others it begins a new epoch.
local inbox, echo, channel, notice = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local knownEpoch, knownCounter, since, page = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7]), ARGV[8]

local mends = ARGV[9] == '1' and knownEpoch > 0

local short = {} -- lane, its count, the known count
for i = 10, #ARGV, 2 do
  local count = tonumber(redis.call('HGET', KEYS[2], ARGV[i]) or 0)
  if count < tonumber(ARGV[i + 1]) then
    for _, n in ipairs({ tonumber(ARGV[i]), count, tonumber(ARGV[i + 1]) }) do short[#short + 1] = n end
    if not mends then redis.call('HSET', KEYS[2], ARGV[i], ARGV[i + 1]) end -- the new epoch makes up for it
  end
end
local lost = #short > 0
local historyEpoch = KEYS[2] and tonumber(redis.call('HGET', KEYS[2], 'epoch') or '')

if mends then
  local controlBehind, noHistory = behind(knownEpoch, knownCounter), KEYS[2] and not historyEpoch
  if lost or controlBehind or noHistory then
    if echo ~= '' then redis.call('PUBLISH', inbox, echo) end
    return { now, 0, controlBehind and 1 or 0, get('epoch') == 0 and 1 or 0, noHistory and 1 or 0, short }
  end
end

-- A control record that was restored from an earlier epoch lacks whatever the later one voided.
local epoch, counter, fresh = open(knownEpoch, knownCounter, lost, (historyEpoch or 0) > get('epoch'))
if fresh then redis.call('PUBLISH', channel, notice) end
if echo ~= '' then redis.call('PUBLISH', inbox, echo) end

if epoch ~= knownEpoch then since = 0 end
local others, tags = {}, {}
if counter > since then
  others = redis.call('ZRANGEBYSCORE', key, '-inf', whole(-since - 1), 'WITHSCORES')
  tags = redis.call('ZRANGEBYSCORE', key, whole(since + 1), '+inf', 'WITHSCORES', 'LIMIT', 0, page)
end
return { now, epoch, counter, others, tags }
