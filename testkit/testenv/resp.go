package testenv

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"
)

// frame is one whole RESP value: a request, a reply or a pushed message.
type frame struct {
	raw     []byte
	leaves  []string // its scalars, in order
	arrived time.Time
	command Command // the request, or the one that it answers
}

func (f *frame) read(r *bufio.Reader) error {
	line, err := r.ReadBytes('\n')
	if err != nil {
		return err
	}
	if len(line) < len("_\r\n") {
		return fmt.Errorf("testenv: %q is not RESP", line)
	}
	f.raw = append(f.raw, line...)
	kind, text := line[0], string(line[1:len(line)-2])
	if !slices.Contains([]byte("$=!*~>%"), kind) {
		f.leaves = append(f.leaves, text)
		return nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 { // a negative length is RESP2's null
		return err
	}
	switch kind {
	case '$', '=', '!':
		start := len(f.raw)
		if cap(f.raw)-start < n+2 { // append would grow a long frame by only a quarter
			f.raw = slices.Grow(f.raw, max(n+2, start))
		}
		f.raw = f.raw[:start+n+2]
		if _, err := io.ReadFull(r, f.raw[start:]); err != nil {
			return err
		}
		f.leaves = append(f.leaves, string(f.raw[start:start+n]))
		return nil
	case '%':
		n *= 2
	}
	for range n {
		if err := f.read(r); err != nil {
			return err
		}
	}
	return nil
}

// message returns the channel and payload, if the frame is a pub/sub message.
func (f *frame) message() (channel, payload string, ok bool) {
	n := len(f.leaves)
	if n < 3 || !slices.Contains([]string{"message", "pmessage", "smessage"}, f.leaves[0]) {
		return "", "", false
	}
	return f.leaves[n-2], f.leaves[n-1], true
}

func encodeRequest(args []string) []byte {
	raw := fmt.Appendf(nil, "*%d\r\n", len(args))
	for _, arg := range args {
		raw = fmt.Appendf(raw, "$%d\r\n%s\r\n", len(arg), arg)
	}
	return raw
}
