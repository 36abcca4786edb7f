// Package proto stores protobuf messages in a cache. It is apart from package
// codec so that only the programs that use it link protobuf.
package proto

import (
	"fmt"
	"reflect"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/tiercache/tiercache/codec"
)

// nilMessage stands for a nil pointer. No message encodes to it, as no field has the number 0.
const nilMessage = "\x00"

// Codec returns the codec for a cache whose values are pointers to generated
// messages, such as *pb.Player. It copies them with [proto.Clone] and compares
// them with [proto.Equal]. An entry written when the message had other fields is a miss,
// except that a cache with no loader keeps its entries when fields are only added or only removed.
func Codec() codec.Codec { return protoCodec{} }

type protoCodec struct{}

func (protoCodec) Name() string { return "proto" }

func (protoCodec) Check(t reflect.Type) error {
	_, err := messageType(t)
	return err
}

func (protoCodec) Marshal(v any) ([]byte, error) {
	m, _, err := target(v)
	if err != nil {
		return nil, err
	}
	if !m.ProtoReflect().IsValid() {
		return []byte(nilMessage), nil
	}
	data, err := proto.Marshal(m)
	if err != nil {
		if f := fieldNotInUTF8(m); f != nil {
			return nil, fmt.Errorf("field %s: %w", f.FullName(), err)
		}
		return nil, err
	}
	return data, nil
}

// fieldNotInUTF8 finds the field that protobuf's error does not name, or returns nil.
func fieldNotInUTF8(m proto.Message) (culprit protoreflect.FieldDescriptor) {
	_ = protorange.Range(m.ProtoReflect(), func(at protopath.Values) error { // it fails only if this function does
		last := at.Index(-1)
		text, _ := last.Value.Interface().(string)
		if last.Step.Kind() == protopath.MapIndexStep {
			text = last.Step.MapIndex().String() + " " + text
		}
		if utf8.ValidString(text) {
			return nil
		}
		for _, step := range at.Path {
			if step.Kind() == protopath.FieldAccessStep {
				culprit = step.FieldDescriptor()
			}
		}
		return protorange.Terminate
	})
	return culprit
}

func (protoCodec) Unmarshal(data []byte, v any) error {
	m, slot, err := target(v)
	if err != nil {
		return err
	}
	if string(data) == nilMessage {
		slot.SetZero()
		return nil
	}
	m = m.ProtoReflect().New().Interface()
	if err := proto.Unmarshal(data, m); err != nil {
		return err
	}
	slot.Set(reflect.ValueOf(m))
	return nil
}

func (protoCodec) Clone(v any) any {
	m, _ := v.(proto.Message)
	return proto.Clone(m)
}

func (protoCodec) Equal(a, b any) bool {
	x, _ := a.(proto.Message)
	y, _ := b.(proto.Message)
	return proto.Equal(x, y)
}

// target returns the message that v points to, and the variable that holds it.
func target(v any) (proto.Message, reflect.Value, error) {
	if p := reflect.ValueOf(v); p.Kind() == reflect.Pointer && !p.IsNil() {
		if m, ok := reflect.TypeAssert[proto.Message](p.Elem()); ok {
			return m, p.Elem(), nil
		}
	}
	return nil, reflect.Value{}, fmt.Errorf("the proto codec needs the address of a message pointer, not a %T", v)
}

func messageType(t reflect.Type) (mt protoreflect.MessageType, err error) {
	err = fmt.Errorf("under the proto codec, %s is not a pointer to a generated message: use one, such as *pb.Player, or another codec", t)
	// A dynamic message, or a struct that embeds a message, panics when it is nil.
	defer func() { _ = recover() }()
	m, ok := reflect.TypeAssert[proto.Message](reflect.Zero(t))
	if !ok || reflect.TypeOf(m.ProtoReflect().New().Interface()) != t {
		return nil, err
	}
	return m.ProtoReflect().Type(), nil
}
