-- The usual case: a delete with no guard to keep or leave.
if ARGV[5] == '0' and ARGV[7] == '' then
  local kind = redis.pcall('GETRANGE', key, '1', '1')
  if kind == '' or kind == PLAIN then
    redis.call('DEL', key)
    return { announce(''), 0 }
  end
end
