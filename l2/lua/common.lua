-- Shared by every script. Times are microseconds on this server's clock.
local key = KEYS[1]
local time = redis.call('TIME')
local now = tonumber(time[1]) * 1000000 + tonumber(time[2])

-- Lua's own conversions keep only 14 digits.
local function whole(n) return string.format('%.0f', n) end

-- Integers are formatted far sooner than floats are, and each half fits one of 32 bits.
local function digits(n)
  if n == 0 then return '0000000000000000' end
  local low = n % 100000000
  return string.format('%08d%08d', (n - low) / 100000000, low)
end
