package sim

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/testkit/testenv/memredis"
)

// Faults that end or replace a master.

// someMaster leans to those that have rows.
func (f *fleet) someMaster(d dice) int {
	if f.plan.directed || d.chance(0.5) {
		return f.redis.Memory.MasterOf(entryKey(d.IntN(rows)))
	}
	return d.IntN(f.redis.Shards())
}

func restart(f *fleet, d dice, it *fault) {
	master := f.someMaster(d)
	f.crash(it, master)
	f.revive(d, master, f.redis.Memory.Snapshot(master))
}

func handOver(f *fleet, d dice, it *fault) {
	it.victim = nil
	f.redis.Memory.HandOver(f.someMaster(d))
}

// endInOutage ends an instance that has writes which it could not deliver.
func endInOutage(f *fleet, d dice, it *fault) {
	master := f.someMaster(d)
	it.deserter = it.victim
	f.stageReads(d)
	f.crash(it, master)
	f.stageWrites(d, it.deserter)
	f.holdWrites(d, time.Minute)
	time.Sleep(toldWithin + d.upTo(time.Second))
	f.inflict(d, oneOf(d, aKill, aClose), it.deserter)
	f.revive(d, master, f.redis.Memory.Snapshot(master))
	f.holdWrites(d, settleTime+2*refreshTime)
}

func rollBack(f *fleet, d dice, it *fault) {
	master := f.someMaster(d)
	data := f.fallBehind(d, it, master, f.running()...)
	if it.emptied = !f.plan.directed && d.chance(0.15); it.emptied {
		data, it.backTo = memredis.Snapshot{}, 0
	}
	f.crash(it, master)
	f.revive(d, master, data)
	f.afterLoss(d)
}

// rollBackWithoutWriter leaves the lost writes to those who heard them.
func rollBackWithoutWriter(f *fleet, d dice, it *fault) {
	master := f.someMaster(d)
	data := f.fallBehind(d, it, master, it.victim)
	f.inflict(d, oneOf(d, aKill, aClose), it.victim)
	f.crash(it, master)
	f.revive(d, master, data)
	f.afterLoss(d)
}

// rollBackAheadOfWriter keeps the writer away while the others replay its writes and make new ones.
func rollBackAheadOfWriter(f *fleet, d dice, it *fault) {
	f.inflict(d, faultKind{"a rollback", losesWrites, func(f *fleet, d dice, loss *fault) {
		master := f.someMaster(d)
		data := f.fallBehind(d, loss, master, it.victim)
		it.began = f.history.now()
		it.victim.link.Cut(testenv.All)
		f.crash(loss, master)
		f.revive(d, master, data)
		f.afterLoss(d)
	}}, it.victim)
	time.Sleep(time.Second + f.faultTime(d, 2*time.Second))
	f.stageSessions(d)
	it.victim.link.Heal()
}

// promoteLaggard is a failover so quick that no breaker need open.
func promoteLaggard(f *fleet, d dice, it *fault) {
	master := f.someMaster(d)
	data := f.fallBehind(d, it, master, f.running()...)
	if f.plan.topology == testenv.Cluster {
		f.strikeMaster(it, master)
		f.redis.Memory.Depose(master, data)
		f.redis.Memory.Demote()
	} else {
		f.crash(it, master)
		time.Sleep(oneOf(d, 0, d.upTo(redisTimeout)))
		f.redis.Memory.Restart(master, data)
	}
	f.afterLoss(d)
}

// depose lets a master take writes after it has been replaced. Some instances find its successor early.
func depose(f *fleet, d dice, it *fault) {
	master := f.someMaster(d)
	data := f.fallBehind(d, it, master)
	f.strikeMaster(it, master)
	f.redis.Memory.Depose(master, data)
	for _, i := range f.running() {
		if d.chance(0.4) {
			i.lookForMaster(d)
		}
	}
	time.Sleep(f.faultTime(d, 3*time.Second))
	f.stageWrites(d, f.running()...)
	f.maybeLinger(d, 2*time.Second)
	f.history.note(everyRow, "FAULT demotes the old master")
	f.redis.Memory.Demote()
	f.afterLoss(d)
}

func (i *instance) lookForMaster(d dice) {
	i.history.note(everyRow, "%v looks for the master", i)
	if cluster, ok := i.rdb.(*redis.ClusterClient); ok {
		cluster.ReloadState(context.Background())
		return
	}
	i.link.Cut(someConns(d))
	i.link.Heal()
}

// fallBehind returns the data of a replica that has the rows, and then misses some writes.
func (f *fleet) fallBehind(d dice, it *fault, master int, writers ...*instance) memredis.Snapshot {
	f.holdWrites(d, time.Minute)
	f.stageSessions(d)
	f.stageReads(d)
	it.backTo = f.history.now().at
	f.history.note(everyRow, "FAULT stops the replica of master %d", master)
	data := f.redis.Memory.Snapshot(master)
	f.stageWrites(d, writers...)
	time.Sleep(2 * busDelay)
	f.maybeLinger(d, 4*time.Second)
	return data
}

// strikeMaster is where the fault begins. What led up to it was no outage, and excuses nothing.
func (f *fleet) strikeMaster(it *fault, master int) {
	it.victim, it.began = nil, f.history.now()
	it.keys = slices.DeleteFunc(append(sessionKeys(), controlKey), func(key string) bool { return f.redis.Memory.MasterOf(key) != master })
	f.history.note(everyRow, "FAULT strikes master %d", master)
}

func (f *fleet) crash(it *fault, master int) {
	f.strikeMaster(it, master)
	f.redis.Memory.Kill(master)
}

func (f *fleet) revive(d dice, master int, data memredis.Snapshot) {
	if f.plan.topology != testenv.Cluster {
		time.Sleep(f.outageTime(d))
		f.redis.Memory.Restart(master, data)
		return
	}
	time.Sleep(2*time.Second + f.outageTime(d)) // an election takes that long, and a restarted master waits as long
	oneOf(d, f.redis.Memory.Restart, f.redis.Memory.Promote)(master, data)
}

// afterLoss reads before any heartbeat can have noticed.
func (f *fleet) afterLoss(d dice) {
	f.holdWrites(d, settleTime+2*time.Second)
	f.stageReadsAfter(d, 0)
}
