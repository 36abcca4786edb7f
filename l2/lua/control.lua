-- The control record is one sorted set. Tags ('t:NAME') score their last deletion's counter. Caches
-- ('c:NAME'), 'epoch', 'counter' and 'floor' score the negative, which keeps them from pruning.
-- The counter only grows. It follows the clock when it can, so it also tells the time of a record.
local function get(member) return 0 - (tonumber(redis.call('ZSCORE', key, member) or 0)) end
local function put(member, n) redis.call('ZADD', key, whole(-n), member) end

local function void(target, counter)
  if string.sub(target, 1, 2) == 't:' then redis.call('ZADD', key, whole(counter), target) else put(target, counter) end
end

local function behind(knownEpoch, knownCounter) return get('epoch') < knownEpoch or get('counter') < knownCounter end

-- A write that changes nothing: it fails on a replica, and lets later writes pass on a full server.
redis.call('ZREM', key, '')

-- open returns the epoch and counter. If Redis has less than the caller knows of, it starts a new
-- epoch, which voids every entry. If only writes to keys are lost, the records and the lineage stay, so
-- that values which cannot be loaded again can still be judged.
local function open(knownEpoch, knownCounter, keysLost)
  local epoch, counter = get('epoch'), get('counter')
  local intact = epoch > 0 and epoch >= knownEpoch and counter >= knownCounter
  if intact and not keysLost then return epoch, counter, false end
  if intact and get('c:#lineage') == 0 then put('c:#lineage', epoch) end
  epoch = math.max(now, counter + 1, knownCounter + 1)
  put('epoch', epoch)
  put('counter', epoch)
  -- Last, since a migrating slot refuses a key that is gone.
  if not intact then redis.call('ZREMRANGEBYSCORE', key, whole(1 - epoch), '+inf') end
  return epoch, epoch, true
end
