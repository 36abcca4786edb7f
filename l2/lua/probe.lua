-- probe: adds keys to a bitmap or asks for them; ARGV[2..] holds two hashes for each. The answer
-- has a 1 for each key that may exist.
local add = ARGV[1] == 'add'
if header == '' or (not add and state ~= READY) then return { header, '' } end
local bits, hashes = field(17), field(33)
if add then redis.call('PEXPIRE', key, whole(math.max(redis.call('PTTL', key), 1))) end -- lets writes pass on a full server

local answers, added = {}, 0
for i = 2, #ARGV, 2 do
  local a, b, present = tonumber(ARGV[i]), tonumber(ARGV[i + 1]), true
  for n = 0, hashes - 1 do
    local offset = whole(HEADER * 8 + (a + n * b + n * n * n) % bits)
    if add then
      if redis.call('SETBIT', key, offset, 1) == 0 then present = false end
    elseif redis.call('GETBIT', key, offset) == 0 then
      present = false
      break
    end
  end
  answers[#answers + 1] = present and '1' or '0'
  if not present then added = added + 1 end
end
if add and added > 0 then redis.call('SETRANGE', key, COUNT, digits(field(COUNT) + added)) end
return { header, table.concat(answers) }
