-- history: lets the counts of writes that the last release kept expire, once no instance of it has listened for an
-- hour. One that found them gone after a break would void everything.
local channel, notice, members = ARGV[1], ARGV[2], tonumber(ARGV[3])
if redis.call('EXISTS', key) == 0 then return {} end
if redis.call('PUBLISH', channel, notice) <= members then
  redis.call('PEXPIRE', key, 3600000, 'LT')
else
  redis.call('PEXPIRE', key, '31536000000', 'XX')
end
return {}
