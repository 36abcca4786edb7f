package codec

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/internal/values/plan"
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
// The bytes are those of github.com/vmihailenco/msgpack/v5, whose tags, marshalers and extensions
// apply. Register an extension before the first value that holds it is stored or read.
//
// Unmarshal checks the lengths in its input, unless the value has a part with a DecodeMsgpack method
// or a registered function, which may read anything. A cache also verifies a checksum.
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
	data, err := plan.Marshal(v, MaxSize)
	if errors.Is(err, plan.ErrTooLong) {
		err = ErrTooLarge
	}
	if err != nil {
		return nil, fmt.Errorf("msgpack: %w", err)
	}
	return data, nil
}

func (msgpackCodec) Unmarshal(data []byte, v any) error {
	if err := plan.Unmarshal(data, v); err != nil {
		return fmt.Errorf("msgpack: %w", err)
	}
	return nil
}
