package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// JSON returns a codec that uses encoding/json and follows its tags.
//
// A cache refuses what JSON cannot hold: a NaN, an infinity, a string that is not UTF-8.
// It treats an any as under [Msgpack], but refuses a time or a []byte in one.
func JSON() Codec { return jsonCodec{} }

type jsonCodec struct{}

var jsonRules = rules{
	name: "json",
	json: true,
	marshalers: []marshaler{
		pair[json.Marshaler, json.Unmarshaler]("MarshalJSON", "UnmarshalJSON"),
		textMarshaler,
	},
}

func (jsonCodec) Name() string { return jsonRules.name }

func (jsonCodec) Check(t reflect.Type) error { return jsonRules.check(t) }

func (jsonCodec) Marshal(v any) ([]byte, error) { return json.Marshal(v) }

func (jsonCodec) Unmarshal(data []byte, v any) error {
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	if err := dec.Decode(v); err != nil {
		return fmt.Errorf("json: %w", err)
	}
	if len(bytes.TrimSpace(data[dec.InputOffset():])) > 0 {
		return errors.New("json: bytes follow the value")
	}
	return nil
}
