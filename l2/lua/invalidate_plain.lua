-- The usual case: a plain deletion of keys with no guard to keep. It needs no clock.
local guarded = KEYS
if ARGV[1] == '0' and ARGV[3] == '' and ARGV[4] == '' and not ARGV[7] then
  guarded = {}
  for _, key in ipairs(KEYS) do
    local kind = redis.pcall('GETRANGE', key, '1', '1')
    if kind == '' or kind == '=' then redis.call('DEL', key) else guarded[#guarded + 1] = key end
  end
  if #guarded == 0 then return 0 end
end
