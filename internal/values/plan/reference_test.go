package plan_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/internal/values/plan"
	. "github.com/tiercache/tiercache/testkit/harness"
)

const limit = 1 << 20

// byMsgpack decodes with msgpack alone, set up as the plan sets it up.
func byMsgpack(data []byte, v any) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("panic: %v", panicked)
		}
	}()
	src := bytes.NewReader(data)
	dec := msgpack.NewDecoder(src)
	dec.SetMapDecoder(plan.DecodeAnyMap)
	if err := dec.Decode(v); err != nil || src.Len() == 0 {
		return err
	}
	return errors.New("bytes follow the value")
}

var extensionBeforeMap = regexp.MustCompile(`0x(c[7-9]|d[4-8]) in place of a map`)

// readAlike returns whether the plan accepts data as a t, and an error unless msgpack agrees on that and on the result.
func readAlike(t reflect.Type, data []byte) (accepted bool, _ error) {
	ours, theirs := reflect.New(t), reflect.New(t)
	err := plan.Unmarshal(data, ours.Interface())
	if err != nil && (!plan.WellFormed(data) || errors.Is(err, plan.ErrFieldTwice) || extensionBeforeMap.MatchString(err.Error())) {
		return false, nil // msgpack would allocate what a length claims, or accept what no encoder writes
	}
	theirErr := byMsgpack(data, theirs.Interface())
	if (err == nil) != (theirErr == nil) {
		return false, fmt.Errorf("%x as a %s: the plan says %w, and msgpack %w", data, t, err, theirErr)
	}
	if err == nil && dump(ours) != dump(theirs) {
		return false, fmt.Errorf("%x as a %s: the plan reads %s, and msgpack %s", data, t, dump(ours), dump(theirs))
	}
	return err == nil, nil
}

// eachType makes one type from each seed. Another --seed tries other types.
func eachType(types int, try func(*generator, reflect.Type)) {
	for i := range types {
		g := newGenerator(uint64(GinkgoRandomSeed()), uint64(i))
		try(g, g.structType(3))
	}
}

// plannedType is for damaged bytes, with which a type that is left to msgpack is not safe.
func (g *generator) plannedType() reflect.Type {
	for {
		if t := g.structType(3); plan.Covers(t) {
			return t
		}
	}
}

var _ = Describe("For generated types and values, a plan", func() {
	It("writes msgpack's bytes, and reads them as msgpack does", func() {
		covered := 0
		eachType(150, func(g *generator, t reflect.Type) {
			for range 3 {
				v := g.value(t).Interface()
				data := Must(msgpack.Marshal(v))
				Expect(plan.Marshal(v, limit)).To(Equal(data), "%s", t)
				Expect(readAlike(t, data)).To(BeTrue(), "%s", t)
			}
			if plan.Covers(t) {
				covered++
			}
		})
		Expect(covered).To(BeNumerically(">", 120))
	})

	It("differs from msgpack only in the order of a map's entries", func() {
		eachType(60, func(g *generator, t reflect.Type) {
			g.maxEntries = 20
			v := g.value(t).Interface()
			ours, theirs := Must(plan.Marshal(v, limit)), Must(msgpack.Marshal(v))
			Expect(slices.Sorted(slices.Values(ours))).To(Equal(slices.Sorted(slices.Values(theirs))))
			Expect(readAlike(t, ours)).To(BeTrue(), "%s", t)
			fromOurs, fromTheirs := reflect.New(t), reflect.New(t)
			Expect(errors.Join(byMsgpack(ours, fromOurs.Interface()), byMsgpack(theirs, fromTheirs.Interface()))).To(Succeed())
			Expect(dump(fromOurs)).To(Equal(dump(fromTheirs)))
		})
	})

	It("refuses damaged bytes, or reads them as msgpack does", func() {
		verdicts := map[bool]int{}
		eachType(60, func(g *generator, _ reflect.Type) {
			t := g.plannedType()
			data := Must(plan.Marshal(g.value(t).Interface(), limit))
			for range 10 {
				verdicts[Must(readAlike(t, g.damaged(data)))]++
			}
		})
		Expect(verdicts).To(And(HaveKeyWithValue(true, BeNumerically(">", 50)), HaveKeyWithValue(false, BeNumerically(">", 50))))
	})
})

var _ = Describe("A plan", func() {
	It("reads one type's bytes as another as msgpack does", func() {
		g, accepted := newGenerator(uint64(GinkgoRandomSeed()), 0), 0
		for _, written := range leaves {
			data := Must(plan.Marshal(g.value(reflect.ArrayOf(1, written)).Interface(), limit))
			for _, read := range leaves {
				if Must(readAlike(reflect.SliceOf(read), data)) {
					accepted++
				}
			}
		}
		Expect(accepted).To(BeNumerically(">", 4*len(leaves)))
	})

	DescribeTable("writes the headers of long values as msgpack does", func(n int) {
		v := struct {
			Text  string
			Bytes []byte
			List  []struct{}
		}{string(make([]byte, n)), make([]byte, n), make([]struct{}, n)}
		data, got := Must(plan.Marshal(&v, limit)), v
		Expect(bytes.Equal(data, Must(msgpack.Marshal(&v)))).To(BeTrue())
		got.Text, got.Bytes, got.List = "", nil, nil
		Expect(plan.Unmarshal(data, &got)).To(Succeed())
		Expect([]int{len(got.Text), len(got.Bytes), len(got.List)}).To(HaveEach(n))
	}, Entry("of 16 bits", 1<<16-1), Entry("of 32 bits", 1<<16))

	DescribeTable("finds a field as msgpack does", func(stored map[string]any) {
		type renamed struct {
			Base
			New int `msgpack:",alias:Old"`
		}
		var got renamed
		data := Must(msgpack.Marshal(stored))
		Expect(readAlike(reflect.TypeOf(got), data)).To(BeTrue())
		Expect(plan.Unmarshal(data, &got)).To(Succeed())
		Expect(got).To(Equal(renamed{Base{ID: 1}, 2}))
	},
		Entry("by its alias", map[string]any{"ID": 1, "Old": 2}),
		Entry("inside a struct that is now inlined", map[string]any{"Base": Base{ID: 1}, "New": 2}),
		Entry("among others that are gone", map[string]any{"Gone": []any{tree{}, 1.5}, "ID": 1, "New": 2}),
	)
})

// FuzzPlan holds the plans of generated types to msgpack, on any bytes and on the values that they decode to.
func FuzzPlan(f *testing.F) {
	types := make([]reflect.Type, 64) // few, as a type is never freed
	for i := range types {
		g := newGenerator(1, uint64(i))
		types[i] = g.plannedType()
		f.Add(uint8(i), Must(plan.Marshal(g.value(types[i]).Interface(), limit)))
	}
	f.Fuzz(func(t *testing.T, choice uint8, data []byte) {
		typ := types[int(choice)%len(types)]
		accepted, err := readAlike(typ, data)
		if err != nil {
			t.Fatal(err)
		}
		if !accepted {
			return
		}
		v := reflect.New(typ)
		if err := plan.Unmarshal(data, v.Interface()); err != nil {
			t.Fatal(err)
		}
		if copied := plan.Copy(v, choice > 127); dump(copied) != dump(v) {
			t.Fatalf("%s was copied as %s", dump(v), dump(copied))
		}
		ours, err := plan.Marshal(v.Interface(), 1<<30)
		theirs, theirErr := msgpack.Marshal(v.Interface())
		if (err == nil) != (theirErr == nil) || len(ours) != len(theirs) {
			t.Fatalf("%s: the plan writes %x, %v, and msgpack %x, %v", dump(v), ours, err, theirs, theirErr)
		}
	})
}
