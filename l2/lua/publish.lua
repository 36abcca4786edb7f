-- publish tells the fleet of a write, and counts it in the writer's lane of the history, KEYS[2], which a
-- cluster does not have. ARGV[1..4]: channel, message, lane, the count that the writer knows of.
local function publish(trailer)
  local count = 0
  if KEYS[2] then
    count = redis.call('HINCRBY', KEYS[2], ARGV[3], 1)
    if count <= tonumber(ARGV[4]) then
      -- Redis lost writes. Counting on would hide that from the next heartbeat.
      redis.call('HINCRBY', KEYS[2], ARGV[3], -1)
      count = 0
    end
  end
  redis.call('PUBLISH', ARGV[1], ARGV[2] .. digits(count) .. trailer)
  return count
end
