package plan

import (
	"bytes"
	"io"
	"reflect"
	"runtime"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// registered reports whether the program has given msgpack functions for a type that has no marshalers.
//
// msgpack does not tell, and sample values could miss a function that changes only some. So this has it
// begin to write and to read the type, and looks at who asks for the first byte. In doubt it says yes,
// which costs only speed.
func registered(t reflect.Type) (yes bool) {
	defer func() { yes = recover() != nil || yes }() // a function need not expect the zero value
	writing, reading := &witness{}, &witness{givesNil: t.Kind() == reflect.Pointer}
	_ = msgpack.NewEncoder(writing).EncodeValue(reflect.New(t).Elem())
	_ = msgpack.NewDecoder(reading).DecodeValue(reflect.New(t).Elem())
	return !writing.sawOnlyMsgpack() || !reading.sawOnlyMsgpack()
}

// witness is a stream that fails at once, and notes who called it.
type witness struct {
	givesNil         bool // keeps the decoder of a pointer from going on to what it points to
	called, stranger bool
}

func (w *witness) sawOnlyMsgpack() bool { return w.called && !w.stranger }

func (w *witness) Write([]byte) (int, error) { return 0, w.look() }
func (w *witness) WriteByte(byte) error      { return w.look() }
func (w *witness) Read([]byte) (int, error)  { return 0, w.look() }
func (w *witness) UnreadByte() error         { return nil }

func (w *witness) ReadByte() (byte, error) {
	if err := w.look(); !w.givesNil {
		return 0, err
	}
	return msgpcode.Nil, nil
}

// look expects nothing but msgpack's own functions, and none for extensions, between the stream and this package.
func (w *witness) look() error {
	const skipped = 3 // Callers, look and the stream's method
	library, here := reflect.TypeFor[msgpack.Encoder]().PkgPath()+".", reflect.TypeFor[witness]().PkgPath()+"."
	callers := make([]uintptr, 16)
	frames := runtime.CallersFrames(callers[:runtime.Callers(skipped, callers)])
	frame, _ := frames.Next()
	for strings.HasPrefix(frame.Function, library) && !strings.HasSuffix(frame.Function, "ExtHeader") {
		frame, _ = frames.Next()
	}
	w.called, w.stranger = true, w.stranger || frame.Function != here+"registered"
	return io.EOF
}

// timeIsStandard reports whether msgpack still has its own extension for times, which a program can replace.
func timeIsStandard() (yes bool) {
	defer func() { _ = recover() }()
	for _, sample := range []time.Time{{}, time.Unix(1<<30, 0), time.Unix(1<<30, 123456789), time.Unix(-1, 1)} {
		var typed [1]time.Time // alone, it would take a short cut past the extension
		var untyped any
		data, err := msgpack.Marshal(&sample)
		if err != nil || !bytes.Equal(data, appendTime(nil, sample)) ||
			msgpack.Unmarshal(append(appendArrayLen(nil, 1), data...), &typed) != nil || msgpack.Unmarshal(data, &untyped) != nil ||
			any(typed[0]) != any(sample) || untyped != any(sample) {
			return false
		}
	}
	return true
}
