-- A bitmap is a header, then the bits. The header is a state, the builder's token, and 16 digits
-- each of: bits, hashes, epoch, counter, time of the build, keys added.
local HEADER, BUILT_AT, COUNT = 128, 81, 97
local BUILDING, READY = 'B', 'R'

local header = redis.pcall('GETRANGE', key, 0, HEADER - 1)
if type(header) ~= 'string' or #header < HEADER or not string.find(string.sub(header, 18, 113), '^%d+$') then header = '' end
local state, builder = string.sub(header, 1, 1), string.sub(header, 2, 17)
local function field(offset) return tonumber(string.sub(header, offset + 1, offset + 16)) end
