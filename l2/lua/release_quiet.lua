-- The usual case: a fill that nobody waits for. ARGV[7] is when it expires.
if ARGV[5] == 'fill' and #ARGV[6] < LARGE then
  local raw, ms = redis.pcall('GETRANGE', key, '1', '113'), math.ceil((tonumber(ARGV[7]) - now) / 1000)
  if type(raw) == 'string' and ms > 0 and string.sub(raw, 1, 33) == LEASE .. ARGV[3] .. ARGV[4] and string.sub(raw, 50) == UNDISTURBED
      and (tonumber(string.sub(raw, 34, 49)) or 0) > now and redis.pcall('SET', key, FORMAT .. PLAIN .. ARGV[6], 'PX', whole(ms)).ok then
    return { 1 }
  end
end
