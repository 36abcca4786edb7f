-- register: returns a cache's description, and replaces it if it is the one that the caller has seen.
local name, seen, description = ARGV[1], ARGV[2], ARGV[3]
local found = redis.call('HGET', key, name) or ''
if found ~= description and (found == seen or found == '') then
  redis.call('PEXPIRE', key, 1, 'GT') -- changes nothing, and lets the next write pass on a full server
  redis.call('HSET', key, name, description)
end
return { found }
