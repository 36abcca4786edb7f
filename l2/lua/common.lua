-- Shared by every script. Times are microseconds on this server's clock.
local key = KEYS[1]
local time = redis.call('TIME')
local now = tonumber(time[1]) * 1000000 + tonumber(time[2])

-- Lua's own conversions keep only 14 digits.
local function whole(n) return string.format('%.0f', n) end
local function digits(n) return string.format('%016.0f', n) end
