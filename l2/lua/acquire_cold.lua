-- The usual case: there is no key. ARGV[6..7] come as 16 digits.
if ARGV[4] == '' then
  local lease = FORMAT .. LEASE .. ARGV[3] .. digits(now) .. digits(now + TTL) .. UNDISTURBED .. ARGV[6] .. ARGV[7]
  local reply = redis.pcall('SET', key, lease, 'NX', 'PX', '2000')
  if reply and reply.ok then return { 0, now } end
end
