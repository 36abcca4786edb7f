-- history: removes the counts of writes that the last release kept, once no instance of it listens.
local channel, notice, members = ARGV[1], ARGV[2], tonumber(ARGV[3])
if redis.call('EXISTS', key) == 1 and redis.call('PUBLISH', channel, notice) <= members then redis.call('DEL', key) end
return {}
