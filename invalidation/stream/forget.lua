-- forget: removes the idle consumers of a group, since each restart leaves one behind.
-- It is a script because a consumer's pending messages go with it, so the check must be atomic.
-- KEYS: the stream. ARGV: the group, least idle time in ms.
for _, fields in ipairs(redis.call('XINFO', 'CONSUMERS', KEYS[1], ARGV[1])) do
  local consumer = {}
  for i = 1, #fields, 2 do
    consumer[fields[i]] = fields[i + 1]
  end
  if consumer.pending == 0 and consumer.idle > tonumber(ARGV[2]) then
    redis.call('XGROUP', 'DELCONSUMER', KEYS[1], ARGV[1], consumer.name)
  end
end
return 0
