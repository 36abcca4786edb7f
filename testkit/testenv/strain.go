package testenv

import (
	"runtime"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/tasks"
)

// Faults in which Redis is well, and the instance is slow.

// starved has the Redis clients of starved links, with the time that a turn on the processor takes to come.
var starved sync.Map

func init() {
	tasks.Yield = func(client any) {
		if lag, found := starved.Load(client); found {
			time.Sleep(lag.(time.Duration))
		}
		runtime.Gosched()
	}
}

// Starve makes the link's instance act as one whose goroutines wait so long for each turn: what it sends and
// receives is late, and so is whoever yields. Heal ends it.
func (l *Link) Starve(lag time.Duration) {
	l.Delay(All, lag)
	l.eachClient(func(client redis.UniversalClient) { starved.Store(client, lag) })
}

func (l *Link) endStarving() {
	l.eachClient(func(client redis.UniversalClient) { starved.Delete(client) })
}

func (l *Link) eachClient(do func(redis.UniversalClient)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, client := range l.clients {
		do(client)
	}
}

// Narrow lets so many bytes a second cross the link, first come, first served, whatever their connection.
// Heal ends it.
func (l *Link) Narrow(bytesPerSecond int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bandwidth = bytesPerSecond
}

// carry returns when a frame will have crossed.
func (l *Link) carry(f *frame) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.bandwidth == 0 {
		return now
	}
	if l.busyUntil.Before(now) {
		l.busyUntil = now
	}
	l.busyUntil = l.busyUntil.Add(time.Duration(len(f.raw)) * time.Second / time.Duration(l.bandwidth))
	return l.busyUntil
}
