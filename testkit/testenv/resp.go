package testenv

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

// frame is one whole RESP value: a request, a reply or a pushed message.
type frame struct {
	raw     []byte
	leaves  []string // its scalars, in order
	arrived time.Time
	command Command // the request, or the one that it answers
}

func (f *frame) read(r *bufio.Reader) error {
	start := len(f.raw)
	for err := bufio.ErrBufferFull; err != nil; {
		var part []byte
		if part, err = r.ReadSlice('\n'); err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		copy(f.extend(len(part)), part)
	}
	if len(f.raw)-start < len("_\r\n") {
		return fmt.Errorf("testenv: %q is not RESP", f.raw[start:])
	}
	kind, text := f.raw[start], f.textFrom(start+1)
	if strings.IndexByte("$=!*~>%", kind) < 0 {
		f.leaves = append(f.leaves, text)
		return nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 { // a negative length is RESP2's null
		return err
	}
	switch kind {
	case '$', '=', '!':
		start = len(f.raw)
		if _, err := io.ReadFull(r, f.extend(n+2)); err != nil {
			return err
		}
		f.leaves = append(f.leaves, f.textFrom(start))
		return nil
	case '%':
		n *= 2
	}
	f.leaves = slices.Grow(f.leaves, n)
	for range n {
		if err := f.read(r); err != nil {
			return err
		}
	}
	return nil
}

// extend returns n more bytes of raw. It seldom copies, since the race detector charges for each byte.
func (f *frame) extend(n int) []byte {
	start := len(f.raw)
	if cap(f.raw)-start < n {
		f.raw = append(make([]byte, 0, 2*start+n+min(n, 4096)+64), f.raw...)
	}
	f.raw = f.raw[:start+n]
	return f.raw[start:]
}

// textFrom is the rest of raw without its line end. It shares those bytes, which never change.
func (f *frame) textFrom(start int) string {
	return unsafe.String(&f.raw[start], len(f.raw)-start-2)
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
