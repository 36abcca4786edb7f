package plan

import (
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
)

// library returns msgpack's own encoder, which appends to e.
func (e *encoder) library() *msgpack.Encoder {
	e.msgpack.Reset(e)
	return e.msgpack
}

func (e *encoder) Write(data []byte) (int, error) {
	if !e.fits(len(data)) {
		return 0, e.err
	}
	e.buf = append(e.buf, data...)
	return len(data), nil
}

func (e *encoder) WriteByte(b byte) error {
	if e.fits(1) {
		e.buf = append(e.buf, b)
	}
	return e.err
}

func (d *decoder) wholeByLibrary(v any) {
	decode := func(dec *msgpack.Decoder) error { return dec.Decode(v) }
	if v != nil && For(reflect.TypeOf(v)).coverage() == byLibraryUnchecked {
		d.byLibrary(decode)
	} else {
		d.partByLibrary(decode)
	}
}

// partByLibrary has msgpack read the next value, once its lengths are proved: msgpack allocates whatever they claim.
func (d *decoder) partByLibrary(decode func(*msgpack.Decoder) error) {
	if d.verify(d.pos, d.depth) {
		d.byLibrary(decode)
	}
}

func (d *decoder) byLibrary(decode func(*msgpack.Decoder) error) {
	d.source.Reset(d.rest())
	d.msgpack.Reset(&d.source)
	d.msgpack.SetMapDecoder(decodeAnyMap)
	err := decode(d.msgpack)
	d.pos = len(d.data) - d.source.Len()
	d.source.Reset(nil)
	if err != nil {
		d.fail(err)
	}
}
