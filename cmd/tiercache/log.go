package main

import (
	"fmt"
	"time"

	"github.com/tiercache/tiercache/l2"
)

// checkLog judges a master's log of writes. With no member, nobody is there to begin one.
func checkLog(log l2.LogState, err error, members int, tellsReplicationID bool) verdict {
	// A writer publishes within 250 ms, and any instance's next check does it for one that has died.
	const late = 2 * time.Second
	const begunAgain = "instances begin it again, and then check their L1 against Redis; if it recurs, look for eviction, or for another program that writes under the prefix"
	detail := describeLog(log)
	switch {
	case err != nil:
		return unchecked("cannot read the log: "+cause(err), "")
	case log.Key == "":
		return ok("none, since this master owns no slot")
	case log.Damage != "":
		return warn(log.Key+" is damaged: "+log.Damage, begunAgain)
	case log.Absent && members > 0:
		return warn(log.Key+" is missing, though instances are running", begunAgain)
	case log.Overdue > late && members > 0:
		return warn(fmt.Sprintf("%s, which were due %v ago", detail, log.Overdue.Round(time.Second)), "see that the instances can reach this master, and may PUBLISH")
	case !tellsReplicationID:
		return warn(detail+"; INFO is not allowed",
			"allow it if you can (+info): without it, a log that is evicted or trimmed too far makes instances replay the writes that they remember, instead of only checking their L1")
	}
	return ok(detail + "; INFO is allowed")
}

func describeLog(log l2.LogState) string {
	if log.Absent {
		return "none yet: the first instance begins it"
	}
	reach := "older ones trimmed"
	if log.Age > 0 {
		reach = fmt.Sprint("all of the last ", log.Age.Round(time.Second))
	}
	return fmt.Sprintf("term %d, about %s (%s), %d unpublished", log.Term, count(int(log.Length), "write"), reach, log.Unpublished)
}
