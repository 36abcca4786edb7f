-- An entry is FORMAT, a kind, a guard unless the kind is PLAIN, then the record if there is one.
-- The guard is a token, then 16 digits each of: since, deadline, marker, turn, waiting, watched,
-- epoch, counter.
local FORMAT = '\241'
local PLAIN, IDLE, LEASE, TURN, LOCK, REST = '=', '-', 'L', 'T', 'W', 'R'
local GUARD, HEAD = 144, 47
local LARGE = 131072 -- from this size a record always has a guard, so that no script must copy it to add one
local HEAD_END, LARGE_TEXT = '192', '131072' -- 1 + GUARD + HEAD, and LARGE, as text: Redis is slow to convert a number
local UNDISTURBED = '0000000000000000000000000000000000000000000000000000000000000000' -- marker to watched
local TTL = 2000000 -- of a lease or lock between renewals
