package values

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/tiercache/tiercache/codec"
)

// coder encodes and decodes one type. It is given pointers to values, and so is compiled once for all types.
type coder struct {
	typ     reflect.Type
	codec   codec.Codec
	base    codec.Codec // the codec without compression
	tagKey  string
	guard   *guard // nil if the type cannot nest without end
	model   *model
	root    *node // the type in the model
	annexes *annexes
}

// coderFor refuses a type that the codec would damage.
func coderFor(t reflect.Type, c codec.Codec) (coder, error) {
	base := innermost(c)
	if base.Name() == "" {
		return coder{}, errors.New("the codec has no name: return one from its Name method")
	}
	if checker, ok := base.(codec.Checker); ok {
		if err := checker.Check(t); err != nil {
			return coder{}, fmt.Errorf("value type %s: %w", t, err)
		}
	}
	m := &model{codec: base, tagKey: tagKey(base)}
	root := &node{setting: setting{typ: t}}
	if _, ownSchema := base.(codec.Describer); !ownSchema { // otherwise the Go type says nothing of what is stored
		root = m.of(t, byCodec)
	}
	return coder{typ: t, codec: c, base: base, tagKey: m.tagKey, guard: guardFor(t, base), model: m, root: root, annexes: new(annexes)}, nil
}

func (c *coder) encode(v any) (payload []byte, err error) {
	if c.guard != nil {
		err = c.guard.check(pointee(v))
	}
	if err == nil {
		payload, err = marshal(c.codec, v)
	}
	if err != nil {
		return nil, c.failure("encode", c.blame(pointee(v), err))
	}
	return payload, nil
}

func (c *coder) decode(e Encoded, into any) error {
	err := unmarshal(c.codec, e.Payload, into)
	if err == nil && len(e.Annex) > 0 {
		err = c.applyAnnex(e.Annex, into)
	}
	if err != nil {
		return c.failure("decode", err)
	}
	return nil
}

func (c *coder) applyAnnex(annex []byte, v any) (err error) {
	defer recoverInto(&err)
	all, err := c.annexes.decode(annex)
	if err != nil {
		return err
	}
	return c.model.mend(c.root, pointee(v), all)
}

func (c *coder) failure(step string, err error) error {
	return fmt.Errorf("%s %s: %w", step, c.typ, err)
}

func marshal(c codec.Codec, v any) (data []byte, err error) {
	defer recoverInto(&err)
	data, err = c.Marshal(v)
	if err == nil && len(data) > MaxSize {
		return nil, codec.ErrTooLarge
	}
	return data, err
}

func unmarshal(c codec.Codec, payload []byte, into any) (err error) {
	defer recoverInto(&err)
	if len(payload) > MaxSize {
		return codec.ErrTooLarge
	}
	return c.Unmarshal(payload, into)
}

func pointee(v any) reflect.Value { return reflect.ValueOf(v).Elem() }

// recoverInto, when deferred, turns a panic into an error.
func recoverInto(err *error) {
	if panicked := recover(); panicked != nil {
		*err = fmt.Errorf("panic: %v", panicked)
	}
}

type unwrapper interface{ Unwrap() codec.Codec }

// innermost looks through compression to the codec that deals with types.
func innermost(c codec.Codec) codec.Codec {
	for {
		wrapper, ok := c.(unwrapper)
		if !ok {
			return c
		}
		c = wrapper.Unwrap()
	}
}
