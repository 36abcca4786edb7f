-- record: voids whole caches or tags, ARGV[8..], in constant time each.
local epoch, before = open(tonumber(ARGV[5]), tonumber(ARGV[6]), false)
local limit = tonumber(ARGV[7])

local counter = math.max(before, now - 1)
for i = 8, #ARGV do
  counter = counter + 1
  if string.sub(ARGV[i], 1, 2) == 't:' then
    redis.call('ZADD', key, whole(counter), ARGV[i])
  else
    put(ARGV[i], counter)
  end
end
put('counter', counter)

local excess = redis.call('ZCOUNT', key, 1, '+inf') - limit
if excess > 0 then
  local floor = tonumber(redis.call('ZRANGEBYSCORE', key, 1, '+inf', 'WITHSCORES', 'LIMIT', excess - 1, 1)[2])
  redis.call('ZREMRANGEBYSCORE', key, 1, whole(floor))
  put('floor', math.max(floor, get('floor')))
end
return { announce(digits(epoch) .. digits(before) .. digits(counter)), epoch, before, counter }
