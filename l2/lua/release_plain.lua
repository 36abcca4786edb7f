-- After the channel, each key has three arguments: what to store; the guard as it was granted, from its kind to
-- who waits, then the action and a wake-up; and the millisecond at which the entry ends. If that is 0, what
-- to store is only a record.
--
-- The usual case is a fill under a guard that nothing has touched. It needs no clock, and its reply is 0.
local replies, disturbed = { 0 }, {}
for i, key in ipairs(KEYS) do
  local ends = ARGV[3 * i + 1]
  replies[1 + i] = 0
  if ends == '0' or redis.pcall('GETRANGE', key, '1', '113') ~= string.sub(ARGV[3 * i], 1, 113)
    or not redis.pcall('SET', key, ARGV[3 * i - 1], 'PXAT', ends).ok then
    disturbed[#disturbed + 1] = i
  end
end
if #disturbed == 0 then return 0 end
