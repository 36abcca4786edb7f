-- deleted: returns the counter of the last deletion of any of some tags, and that up to which some are forgotten.
local last = 0
for _, tag in ipairs(ARGV) do last = math.max(last, counterOf(tag)) end
return { last, forgotten() }
