package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/l2"
)

// checkMembers says how many instances there are, and then warns of each thing that an unfinished deploy leaves.
func checkMembers(census l2.Census, err error) []verdict {
	if err != nil {
		return []verdict{unchecked("cannot read the table of members: "+cause(err), "")}
	}
	verdicts := []verdict{countMembers(census)}
	byCache := map[string][]l2.Settings{}
	for settings := range census.Settings {
		byCache[settings.Cache] = append(byCache[settings.Cache], settings)
	}
	for _, cache := range slices.Sorted(maps.Keys(byCache)) {
		if len(byCache[cache]) > 1 {
			verdicts = append(verdicts, differingSettings(byCache[cache]))
		}
	}
	if census.Leftover != "" {
		verdicts = append(verdicts, warn(census.Leftover+" is left of the previous release, whose instances are not counted as members",
			"finish the deploy: instances remove it once only members listen, so also end any tiercache watch"))
	}
	return verdicts
}

func countMembers(census l2.Census) verdict {
	switch {
	case census.Damage != "":
		return warn(census.Key+" is damaged: "+census.Damage, "instances begin it again; if it recurs, look for another program that writes under the prefix")
	case census.Owing > 0:
		return warn(fmt.Sprintf("%s, %d with invalidations still to deliver", count(census.Members, "instance"), census.Owing),
			"restart none until tiercache_invalidations_deferred is 0")
	}
	return ok(count(census.Members, "instance"))
}

// differingSettings names what differs among the members' settings of one cache.
func differingSettings(all []l2.Settings) verdict {
	var differing []string
	differs := func(name string, value func(l2.Settings) any) bool {
		found := slices.ContainsFunc(all, func(s l2.Settings) bool { return value(s) != value(all[0]) })
		if found {
			differing = append(differing, name)
		}
		return found
	}
	advice := "finish the deploy, or give every program the same settings; until then all writers honour the strictest"
	differs("Strong", func(s l2.Settings) any { return s.Strong })
	differs("Filter", func(s l2.Settings) any { return s.Filtered })
	differs("ReplicaLag", func(s l2.Settings) any { return s.ReplicaLag })
	if differs("Normalize", func(s l2.Settings) any { return s.Normalized }) {
		advice += ", and since a write can miss another spelling of its key, entries are stale after L1TTL"
	}
	return warn("instances differ on "+words(all[0].Cache)+": "+strings.Join(differing, ", "), advice)
}
