package values

// Encode is the first half of RoundTrip.
func (h *Handler) Encode(v any) ([]byte, error) { return h.encode(v) }

// Inspects reports whether a round trip goes over a value once the codec is done.
func (h *Handler) Inspects() bool { return h.root.holds&needsAPass != 0 }
