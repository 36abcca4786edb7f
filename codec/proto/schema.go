package proto

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/tiercache/tiercache/internal/values/layout"
)

var _ layout.Source = protoCodec{}

func (c protoCodec) Describe(t reflect.Type) string {
	description, _ := c.DescribeWithout(t, nil)
	return description
}

// DescribeWithout counts as members the fields and the values of enums, at any depth.
func (protoCodec) DescribeWithout(t reflect.Type, leftOut []int) (description string, members int) {
	mt, err := messageType(t)
	if err != nil {
		return "", 0
	}
	all := membersOf(mt.Descriptor(), nil, map[protoreflect.Descriptor]bool{})
	d := describer{seen: map[protoreflect.FullName]int{}}
	for _, i := range leftOut {
		d.leftOut = append(d.leftOut, all[i])
	}
	d.message(mt.Descriptor())
	return d.text.String(), len(all)
}

func membersOf(md protoreflect.MessageDescriptor, all []protoreflect.Descriptor, seen map[protoreflect.Descriptor]bool) []protoreflect.Descriptor {
	seen[md] = true
	for i := range md.Fields().Len() {
		if f := md.Fields().Get(i); !md.IsMapEntry() && f.Cardinality() != protoreflect.Required {
			all = append(all, f)
		}
	}
	for i := range md.Fields().Len() {
		f := md.Fields().Get(i)
		if enum := f.Enum(); enum != nil && !seen[enum] {
			seen[enum] = true
			for j := range enum.Values().Len() {
				all = append(all, enum.Values().Get(j))
			}
		}
		if f.Message() != nil && !seen[f.Message()] {
			all = membersOf(f.Message(), all, seen)
		}
	}
	return all
}

// describer writes the text of which a shape is the hash.
type describer struct {
	text    strings.Builder
	seen    map[protoreflect.FullName]int // messages are numbered as they are met, so their names play no part
	leftOut []protoreflect.Descriptor
}

func (d *describer) keeps(member protoreflect.Descriptor) bool {
	return !slices.Contains(d.leftOut, member)
}

func (d *describer) message(md protoreflect.MessageDescriptor) {
	if n, ok := d.seen[md.FullName()]; ok {
		fmt.Fprintf(&d.text, "#%d", n)
		return
	}
	d.seen[md.FullName()] = len(d.seen)
	d.text.WriteString("{")
	for i := range md.Fields().Len() {
		if f := md.Fields().Get(i); d.keeps(f) {
			d.field(f)
		}
	}
	d.text.WriteString("}")
}

func (d *describer) field(f protoreflect.FieldDescriptor) {
	fmt.Fprintf(&d.text, "%d %s %d %d %t %t", f.Number(), f.Name(), f.Kind(), f.Cardinality(), f.HasPresence(), f.IsMap())
	if oneof := f.ContainingOneof(); oneof != nil {
		fmt.Fprintf(&d.text, " oneof %d", d.index(oneof, f.ContainingMessage().Oneofs()))
	}
	if enum := f.Enum(); enum != nil {
		for j := range enum.Values().Len() {
			if value := enum.Values().Get(j); d.keeps(value) {
				fmt.Fprintf(&d.text, " %s=%d", value.Name(), value.Number())
			}
		}
	}
	if f.Message() != nil {
		d.message(f.Message())
	}
	d.text.WriteString(";")
}

// index counts the earlier oneofs that keep a field. Each optional field has a oneof of its own.
func (d *describer) index(oneof protoreflect.OneofDescriptor, all protoreflect.OneofDescriptors) (n int) {
	for i := range oneof.Index() {
		fields := all.Get(i).Fields()
		for j := range fields.Len() {
			if d.keeps(fields.Get(j)) {
				n++
				break
			}
		}
	}
	return n
}

// Layout knows a field by its number and its name: under another name, a number may have been reused.
func (protoCodec) Layout(t reflect.Type) layout.Layout {
	mt, err := messageType(t)
	if err != nil {
		return nil
	}
	d := drafter{indices: map[string]int{}}
	d.message(mt.Descriptor())
	return d.types
}

type drafter struct {
	types   layout.Layout
	indices map[string]int
}

// add returns the index of a type, which it draws when it first meets the name.
func (d *drafter) add(name string, draw func() layout.Type) int {
	i, ok := d.indices[name]
	if !ok {
		i = len(d.types)
		d.indices[name] = i
		d.types = append(d.types, layout.Type{})
		t := draw()
		d.types[i] = t
	}
	return i
}

func (d *drafter) message(md protoreflect.MessageDescriptor) int {
	return d.add("message "+string(md.FullName()), func() layout.Type {
		t := layout.Type{Kind: "message"}
		for i := range md.Fields().Len() {
			f := md.Fields().Get(i)
			if f.Cardinality() == protoreflect.Required { // a message without it is not decoded
				t.Kind += fmt.Sprintf(" with %d", f.Number())
			}
			t.Fields = append(t.Fields, layout.Field{Name: string(f.Name()), Number: int(f.Number()), Type: d.typeOf(f), Form: formOf(f)})
		}
		return t
	})
}

func (d *drafter) typeOf(f protoreflect.FieldDescriptor) int {
	if f.Message() != nil {
		return d.message(f.Message())
	}
	enum := f.Enum()
	if enum == nil {
		return d.scalar(f.Kind().String())
	}
	return d.add("enum "+string(enum.FullName()), func() layout.Type {
		t := layout.Type{Kind: "enum"}
		for i := range enum.Values().Len() {
			value := enum.Values().Get(i)
			t.Fields = append(t.Fields, layout.Field{Name: string(value.Name()), Number: int(value.Number()), Type: d.scalar("constant")})
		}
		return t
	})
}

func (d *drafter) scalar(kind string) int {
	return d.add(kind, func() layout.Type { return layout.Type{Kind: kind} })
}

func formOf(f protoreflect.FieldDescriptor) string {
	form := ""
	switch oneof := f.ContainingOneof(); {
	case f.IsMap():
		form = "map"
	case f.IsList():
		form = "repeated"
	case oneof != nil && !oneof.IsSynthetic():
		form = "oneof " + string(oneof.Name())
	case f.HasPresence():
		form = "optional"
	}
	if f.Kind() == protoreflect.GroupKind {
		form += " group"
	}
	return form
}
