package codec

import (
	"errors"
	"fmt"

	"github.com/klauspost/compress/s2"
)

// The first byte of a frame says what follows. The frames are stored in Redis.
const (
	frameRaw = 0 // the inner codec's bytes
	frameS2  = 1 // those bytes as one S2 block
)

// compressFrom is the size below which compressing saves too little to be worth the time.
const compressFrom = 1024

// Compress returns a codec that compresses what inner writes, with S2.
// A value under 1 KiB, or one that does not shrink, is stored as it is, at
// the cost of one byte. A nil inner means [Msgpack].
//
// Types are checked, copied and described as under inner alone.
func Compress(inner Codec) Codec {
	if inner == nil {
		inner = Msgpack()
	}
	return compressed{inner}
}

type compressed struct{ inner Codec }

func (c compressed) Name() string { return c.inner.Name() + "+s2" }

// Unwrap lets a cache find the optional interfaces of the inner codec.
func (c compressed) Unwrap() Codec { return c.inner }

func (c compressed) Marshal(v any) ([]byte, error) {
	raw, err := c.inner.Marshal(v)
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxSize {
		return nil, ErrTooLarge
	}
	if len(raw) >= compressFrom {
		if block := s2.Encode(nil, raw); len(block) < len(raw) {
			return append([]byte{frameS2}, block...), nil
		}
	}
	return append([]byte{frameRaw}, raw...), nil
}

func (c compressed) Unmarshal(data []byte, v any) error {
	raw, err := c.Decompress(data)
	if err != nil {
		return err
	}
	return c.inner.Unmarshal(raw, v)
}

// Decompress returns what the inner codec wrote.
func (compressed) Decompress(frame []byte) ([]byte, error) {
	if len(frame) == 0 || frame[0] > frameS2 {
		return nil, errors.New("decompress: not a frame that Compress wrote")
	}
	body := frame[1:]
	if frame[0] == frameRaw {
		return body, nil
	}
	if size, err := s2.DecodedLen(body); err == nil && size > MaxSize {
		return nil, ErrTooLarge
	}
	raw, err := s2.Decode(nil, body)
	if err != nil {
		return nil, fmt.Errorf("decompress: %w", err)
	}
	return raw, nil
}

// DecompressedSize lets a cache weigh a value by what it takes in memory. It reads only the frame's header.
// A damaged frame weighs its own length.
func (compressed) DecompressedSize(frame []byte) int {
	if len(frame) == 0 {
		return 0
	}
	if frame[0] == frameRaw {
		return len(frame) - 1
	}
	if size, err := s2.DecodedLen(frame[1:]); err == nil && size <= MaxSize {
		return size
	}
	return len(frame)
}
