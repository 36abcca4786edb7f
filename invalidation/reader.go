package invalidation

import "encoding/binary"

// reader takes bytes apart without copying them. Past their end it gives zeros, and has failed.
type reader struct {
	rest   string
	failed bool
}

func (r *reader) take(n int) (taken string) {
	if n > len(r.rest) {
		r.rest, r.failed = "", true
		return ""
	}
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

// fixed reads a big-endian number of n bytes.
func (r *reader) fixed(n int) (number uint64) {
	for _, b := range []byte(r.take(n)) {
		number = number<<8 | uint64(b)
	}
	return number
}

func (r *reader) uint64() uint64 { return r.fixed(8) }

func (r *reader) uvarint() uint64 {
	n, size := binary.Uvarint([]byte(r.rest[:min(len(r.rest), binary.MaxVarintLen64)]))
	if size <= 0 {
		r.rest, r.failed = "", true
		return 0
	}
	r.take(size)
	return n
}

// length reads a count that the remaining bytes can hold.
func (r *reader) length() int {
	n := r.uvarint()
	if n > uint64(len(r.rest)) {
		r.rest, r.failed = "", true
		return 0
	}
	return int(n)
}

func (r *reader) text() string { return r.take(r.length()) }

func (r *reader) texts(n int) (texts []string) {
	if n > 0 {
		texts = make([]string, n)
	}
	for i := range texts {
		texts[i] = r.text()
	}
	return texts
}
