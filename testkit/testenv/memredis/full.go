package memredis

const outOfMemory = "OOM command not allowed when used memory > 'maxmemory'."

// SetFull puts a master past its maxmemory, or back under it. Its policy is noeviction.
func (d *Deployment) SetFull(i int, full bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.masters[i].full = full
}

// allocates reports whether a full server refuses a command. A script that has written may still use it.
func allocates(name string) bool {
	switch name {
	case "SET", "SETNX", "SETEX", "PSETEX", "MSET", "GETSET", "SETRANGE", "SETBIT", "BITFIELD", "APPEND", "COPY",
		"INCR", "INCRBY", "DECR", "DECRBY", "HSET", "HSETNX", "HMSET", "HINCRBY", "ZADD", "ZINCRBY", "SADD", "LPUSH", "RPUSH", "XADD":
		return true
	}
	return false
}

// writes reports whether Redis counts a command as a write, which it does even if nothing changes.
func writes(name string) bool {
	switch name {
	case "DEL", "UNLINK", "GETDEL", "GETEX", "RENAME", "EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT", "PERSIST",
		"HDEL", "SREM", "ZREM", "ZREMRANGEBYSCORE", "ZREMRANGEBYRANK", "ZPOPMIN", "ZPOPMAX", "XDEL", "XTRIM":
		return true
	}
	return allocates(name)
}
