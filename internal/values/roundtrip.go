package values

import (
	"bytes"
	"maps"
	"reflect"

	"github.com/tiercache/tiercache/codec"
)

// RoundTrip returns v's bytes, and what they decode to. With no codec, that is v itself.
// If that would not equal v, it returns an error that names the field.
func (h *Handler[V]) RoundTrip(v V) (Encoded, V, error) {
	if h.codec == nil {
		return Encoded{}, v, nil
	}
	var zero V
	payload, err := h.Encode(v)
	if err != nil {
		return Encoded{}, zero, err
	}
	decoded, err := h.unmarshal(payload)
	if err != nil {
		return Encoded{}, zero, failure[V]("decode", h.blame(reflect.ValueOf(new(v)).Elem(), err))
	}
	thorough := h.root.holds&aContest != 0 || h.mayHaveReplacedBytes(payload)
	if !thorough && h.root.holds&(aTime|aFragile|aRisk) == 0 {
		return Encoded{Payload: payload}, *decoded, nil
	}
	annex, err := h.reconcile(new(v), decoded, payload, thorough)
	if err == nil && len(payload)+len(annex) > MaxSize {
		err = codec.ErrTooLarge
	}
	if err != nil {
		return Encoded{}, zero, failure[V]("encode", err)
	}
	return Encoded{payload, annex}, *decoded, nil
}

// mayHaveReplacedBytes looks for what JSON writes in place of a byte that is not UTF-8. It cannot see into compressed bytes.
func (h *Handler[V]) mayHaveReplacedBytes(payload []byte) bool {
	if h.tagKey != jsonTags {
		return false
	}
	readable := h.Codec == h.base.Name() || h.Codec == h.base.Name()+compressedSuffix && h.Size(payload) < len(payload)
	return !readable || bytes.Contains(payload, []byte(`\ufffd`)) || bytes.Contains(payload, []byte("\ufffd"))
}

// reconcile makes decoded equal to original, as every reader will with the annex that it returns, or says why it cannot.
func (h *Handler[V]) reconcile(original, decoded *V, payload []byte, thorough bool) (annex []byte, err error) {
	defer recoverInto(&err)
	sent, got := reflect.ValueOf(original).Elem(), reflect.ValueOf(decoded).Elem()
	fullness := h.model.lostFullness(h.root, sent, got)
	if h.model.mend(h.root, got, fullness) != nil { // more than fullness was lost, and the audit will say what
		fresh, err := h.unmarshal(payload)
		if err != nil {
			return nil, err
		}
		*decoded, fullness, thorough = *fresh, nil, true
	}
	columns, exact := h.model.lostZones(h.root, sent, got)
	if err := h.model.mend(h.root, got, columns); err != nil {
		return nil, err
	}
	if h.tagKey != "" {
		c := audit{model: h.model}
		if l := c.compare(h.root, sent, got, thorough || !exact); l != nil {
			return nil, l
		}
	}
	if len(columns) == 0 {
		return encodeAnnex(fullness), nil
	}
	maps.Copy(columns, fullness)
	return encodeAnnex(columns), nil
}
