-- The usual touch, or its end: nobody has the key locked or waits for it, so only the marker is left of its guard.
if ARGV[7] and ARGV[3] == '' then
  local ZERO, raw = '0000000000000000', redis.pcall('GETRANGE', key, '1', '113')
  local kind, marker = type(raw) == 'string' and string.sub(raw, 1, 1), nil
  if kind == '' or kind == PLAIN then
    marker = 0
  elseif (kind == IDLE or kind == LEASE) and string.sub(raw, 66) == string.sub(UNDISTURBED, 17) then
    marker = tonumber(string.sub(raw, 50, 65))
  end
  if marker then
    local lag, covered = tonumber(ARGV[1]), marker == tonumber(ARGV[7]) and tonumber(ARGV[8]) or marker
    marker = lag > 0 and math.max(covered + 1, now + lag) or covered
    if marker <= now then
      redis.call('DEL', key)
      return 0
    end
    local guard = FORMAT .. IDLE .. ZERO .. ZERO .. ZERO .. digits(marker) .. ZERO .. UNDISTURBED
    if redis.pcall('SET', key, guard, 'PX', math.ceil((marker - now) / 1000)).ok then return { 0, 0, 0, marker, covered } end
  end
end
