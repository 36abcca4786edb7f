-- mend: the steps by which an instance gives back what Redis has lost. None of them lowers anything.
local op = ARGV[1]

if op == 'claim' then -- the field holds the claim's end, then its holder
  local claim = redis.call('HGET', KEYS[2], 'mender') or ''
  local left = (tonumber(string.sub(claim, 1, 16)) or 0) - now
  if left > 0 and left <= 2000000 and string.sub(claim, 17) ~= ARGV[2] then return { 0 } end
  redis.call('HSET', KEYS[2], 'mender', digits(now + 2000000) .. ARGV[2])
elseif op == 'raise' then -- ARGV[2..]: lane, count
  for i = 2, #ARGV, 2 do
    if tonumber(redis.call('HGET', KEYS[2], ARGV[i]) or 0) < tonumber(ARGV[i + 1]) then redis.call('HSET', KEYS[2], ARGV[i], ARGV[i + 1]) end
  end
  redis.call('HSET', KEYS[2], 'epoch', whole(get('epoch')), 'mender', '')
else -- restore. ARGV[2..4]: epoch, counter, the target that marks this; then target, counter
  local epoch, counter = tonumber(ARGV[2]), tonumber(ARGV[3])
  if not behind(epoch, counter) then return { 0 } end
  for i = 5, #ARGV, 2 do
    local at = tonumber(ARGV[i + 1])
    local needless = ARGV[i] == 'floor' and get('epoch') == epoch and get('counter') >= at -- it has those deletions one by one
    if not needless and math.abs(get(ARGV[i])) < at then void(ARGV[i], at) end
  end
  counter = math.max(counter + 1, get('counter') + 1, now)
  put('epoch', math.max(epoch, get('epoch')))
  put('counter', counter)
  put(ARGV[4], counter)
end
return { 1 }
