package codec

import (
	"bytes"
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// Msgpack returns the default codec, MessagePack.
//
// It stores every exported field that is not tagged `msgpack:"-"`. It does not
// follow JSON tags, so a cache refuses a field tagged `json:"-"`, which is often
// a secret, until it has a msgpack tag too or is named to [MsgpackStoring].
//
// In a cache, an any may hold Go's built-in types, time.Time, time.Duration, json.Number and
// json.RawMessage, slices, arrays and maps of those, or a msgpack extension. Each comes back
// with its type. A struct or another named type, such as a UUID, is refused.
//
// Unmarshal trusts the lengths in its input, so give it only what Marshal
// wrote. A cache makes sure of that with a checksum.
func Msgpack() Codec { return msgpackCodec{} }

// MsgpackStoring returns [Msgpack] for a type that you cannot edit: it accepts the
// fields of the given Go names, at any depth, although they are tagged `json:"-"`.
// They are stored in Redis, in clear. The format is that of Msgpack, so entries stay valid.
func MsgpackStoring(fields ...string) Codec { return msgpackCodec{new(slices.Clone(fields))} }

type msgpackCodec struct {
	storing *[]string // a pointer keeps the codec comparable
}

var msgpackRules = rules{
	name: "msgpack",
	marshalers: []marshaler{
		pair[msgpack.CustomEncoder, msgpack.CustomDecoder]("EncodeMsgpack", "DecodeMsgpack"),
		pair[msgpack.Marshaler, msgpack.Unmarshaler]("MarshalMsgpack", "UnmarshalMsgpack"),
		pair[encoding.BinaryMarshaler, encoding.BinaryUnmarshaler]("MarshalBinary", "UnmarshalBinary"),
		textMarshaler,
	},
}

func (msgpackCodec) Name() string { return msgpackRules.name }

func (c msgpackCodec) Check(t reflect.Type) error {
	r := msgpackRules
	if c.storing != nil {
		r.storing = *c.storing
	}
	return r.check(t)
}

func (msgpackCodec) Marshal(v any) ([]byte, error) {
	w, _ := writers.Get().(*writer)
	w.buf.Reset()
	w.enc.Reset(w)
	if err := w.enc.Encode(v); err != nil {
		return nil, fmt.Errorf("msgpack: %w", err)
	}
	data := bytes.Clone(w.buf.Bytes())
	writers.Put(w)
	return data, nil
}

func (msgpackCodec) Unmarshal(data []byte, v any) error {
	r, _ := readers.Get().(*reader)
	r.src.Reset(data)
	r.dec.Reset(&r.src)
	r.dec.SetMapDecoder(decodeAnyMap)
	if err := r.dec.Decode(v); err != nil {
		return fmt.Errorf("msgpack: %w", err)
	}
	if r.src.Len() > 0 {
		return fmt.Errorf("msgpack: %d bytes follow the value", r.src.Len())
	}
	r.src.Reset(nil)
	readers.Put(r)
	return nil
}

// A coder that failed may hold half a value, so it is not put back.
var (
	writers = sync.Pool{New: func() any { return &writer{enc: msgpack.NewEncoder(nil)} }}
	readers = sync.Pool{New: func() any { return &reader{dec: msgpack.NewDecoder(nil)} }}
)

type reader struct {
	dec *msgpack.Decoder
	src bytes.Reader
}

// writer stops its encoder at MaxSize, so that a huge value is refused before it is copied.
type writer struct {
	enc *msgpack.Encoder
	buf bytes.Buffer
}

func (w *writer) Write(p []byte) (int, error) {
	if w.buf.Len()+len(p) > MaxSize {
		return 0, ErrTooLarge
	}
	return w.buf.Write(p)
}

func (w *writer) WriteByte(b byte) error {
	if w.buf.Len() >= MaxSize {
		return ErrTooLarge
	}
	return w.buf.WriteByte(b)
}
