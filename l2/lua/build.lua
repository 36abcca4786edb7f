-- build: the steps of building a bitmap. The key's own short life is the builder's lease.
local op, token = ARGV[1], ARGV[2]
local LEASE_MS = 3000

if op == 'claim' then -- ARGV[3..5]: the token seen there, the new header, the size in bytes
  if builder == token then return { 1, '' } end
  if state == BUILDING or builder ~= ARGV[3] then return { 0, '' } end
  if redis.call('EXISTS', key) == 1 then redis.call('DEL', key) end
  redis.call('SETRANGE', key, whole(HEADER + tonumber(ARGV[5]) - 1), string.char(0))
  redis.call('SETRANGE', key, 0, ARGV[4])
  redis.call('PEXPIRE', key, LEASE_MS)
  return { 1, '' }
end

if builder ~= token then return { 0, '' } end
if op == 'drop' then
  redis.call('DEL', key)
elseif state == READY then
  return { 1, '' }
elseif op == 'finish' then -- ARGV[3..4]: keys added, life in milliseconds
  redis.call('SETRANGE', key, 0, READY)
  redis.call('SETRANGE', key, BUILT_AT, digits(now) .. digits(field(COUNT) + tonumber(ARGV[3])))
  redis.call('PEXPIRE', key, ARGV[4])
else
  redis.call('PEXPIRE', key, LEASE_MS)
  if op == 'merge' then -- ARGV[3..5]: offset, the bytes expected there, the bytes to put
    local from = HEADER + tonumber(ARGV[3])
    local found = redis.call('GETRANGE', key, whole(from), whole(from + #ARGV[5] - 1))
    if found ~= ARGV[4] then return { 1, found } end -- keys were announced; they must not be lost
    redis.call('SETRANGE', key, whole(from), ARGV[5])
  end
end
return { 1, '' }
