package values

import (
	"strings"

	"github.com/tiercache/tiercache/codec"
)

// compressedSuffix ends the name of each codec that writes the frames of codec.Compress.
const compressedSuffix = "+s2"

type sizer interface{ UncompressedSize(data []byte) int }

// Size returns the length of a payload before compression. It reads the frame's header,
// unless a user's codec has turned the frame into something else.
func (h *Handler[V]) Size(payload []byte) int {
	switch {
	case h.hidesFrames:
		return max(h.sizeByDecoding(payload), len(payload))
	case h.frames != nil:
		return h.frames.UncompressedSize(payload)
	}
	return len(payload)
}

func (h *Handler[V]) sizeByDecoding(payload []byte) int {
	v, err := h.unmarshal(payload)
	if err != nil {
		return 0
	}
	raw, _ := marshal(h.base, v)
	return len(raw)
}

// framesOf returns a reader of c's frames, or nil. It goes by the name, which identifies
// the format, and so sees through a wrapper that only counts or logs.
func framesOf(c codec.Codec) sizer {
	var frames codec.Codec
	for name := c.Name(); strings.HasSuffix(name, compressedSuffix); name = strings.TrimSuffix(name, compressedSuffix) {
		frames = codec.Compress(frames)
	}
	s, _ := frames.(sizer)
	return s
}

// hidesFrames reports whether c unwraps to a codec that writes another format around a compressed one, as encryption does.
func hidesFrames(c codec.Codec) bool {
	for {
		wrapper, ok := c.(unwrapper)
		if !ok {
			return false
		}
		inner := wrapper.Unwrap()
		if framesOf(inner) != nil && c.Name() != inner.Name() && c.Name() != inner.Name()+compressedSuffix {
			return true
		}
		c = inner
	}
}
