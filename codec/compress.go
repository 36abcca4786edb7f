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
	if len(data) == 0 || data[0] > frameS2 {
		return errors.New("decompress: not a frame that Compress wrote")
	}
	body := data[1:]
	if data[0] == frameRaw {
		return c.inner.Unmarshal(body, v)
	}
	if size, err := s2.DecodedLen(body); err == nil && size > MaxSize {
		return ErrTooLarge
	}
	raw, err := s2.Decode(nil, body)
	if err != nil {
		return fmt.Errorf("decompress: %w", err)
	}
	return c.inner.Unmarshal(raw, v)
}

// UncompressedSize lets a cache weigh a value by what it takes in memory. It reads the frame's header;
// only a frame that was compressed twice has to be unpacked. A damaged frame weighs its own length.
func (c compressed) UncompressedSize(data []byte) int {
	if len(data) == 0 {
		return 0
	}
	body := data[1:]
	inner, nested := c.inner.(compressed)
	if data[0] == frameS2 {
		size, err := s2.DecodedLen(body)
		if err != nil || size > MaxSize {
			return len(data)
		}
		if !nested {
			return size
		}
		if body, err = s2.Decode(nil, body); err != nil {
			return len(data)
		}
	}
	if nested {
		return inner.UncompressedSize(body)
	}
	return len(body)
}
