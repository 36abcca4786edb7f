-- mark: moves a running write's mark on, unless it has run out. It returns the mark, and the one that it covers.
local term, own, before = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
if guard.marker <= now then return { 0, 0 } end
if guard.marker ~= own then before = guard.marker end
pushMarker(term)
saveGuard()
return { guard.marker, before }
