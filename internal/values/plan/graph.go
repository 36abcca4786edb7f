package plan

import (
	"cmp"
	"reflect"
	"slices"
	"unsafe"
)

// graph is the copying of a value whose parts may refer to each other in any way.
//
// Remembering each pointer that was followed is not enough: one may lead into the middle of what another leads to,
// as the elements of a list.List lead to its root. So all memory is found first. Each span that lies inside no
// other is then copied, and those inside it keep their offsets.
type graph struct {
	spans map[span]unsafe.Pointer           // to its copy
	maps  map[unsafe.Pointer]unsafe.Pointer // the same
	queue []span                            // found, and not yet searched
}

// span is what a pointer or a slice leads to: n values in a row.
type span struct {
	plan  *Plan
	first unsafe.Pointer
	n     int
}

func (s span) start() uintptr { return uintptr(s.first) }
func (s span) end() uintptr   { return s.start() + uintptr(s.n)*s.plan.size }

func (p *Plan) detachGraph(at unsafe.Pointer) {
	g := &graph{spans: map[span]unsafe.Pointer{}, maps: map[unsafe.Pointer]unsafe.Pointer{}}
	g.search(p, at, 1)
	for i := 0; i < len(g.queue); i++ {
		g.search(g.queue[i].plan, g.queue[i].first, g.queue[i].n)
	}
	for _, s := range g.duplicate() {
		s.plan.detachEach(g.spans[s], s.n, g)
	}
	p.detach(at, g)
}

// search finds the spans that n values in a row lead to.
func (g *graph) search(p *Plan, first unsafe.Pointer, n int) {
	for i := 0; p.shares && i < n; i++ {
		switch at := p.index(first, i); p.kind {
		case reflect.Struct:
			for _, f := range p.sharing {
				if !f.transient {
					g.search(f.Plan, unsafe.Add(at, f.offset), 1)
				}
			}
		case reflect.Array:
			g.search(p.elem, at, p.length)
		case reflect.Interface:
			if held := p.held(at); !unshared(held) {
				inner, content := unbox(held)
				g.search(inner, content, 1)
			}
		case reflect.Pointer:
			g.add(span{p.elem, word(at), 1})
		case reflect.Slice:
			g.add(span{p.elem, word(at), (*sliceHeader)(at).len})
		default:
			g.searchMap(p, word(at))
		}
	}
}

func (g *graph) add(s span) {
	if _, found := g.spans[s]; !found && s.first != nil && s.end() > s.start() {
		g.spans[s], g.queue = nil, append(g.queue, s)
	}
}

func (g *graph) searchMap(p *Plan, m unsafe.Pointer) {
	if _, found := g.maps[m]; found || m == nil || !p.key.shares && !p.elem.shares {
		return
	}
	g.maps[m] = nil
	key, elem := p.key.newArray(1), p.elem.newArray(1)
	for it := p.mapValue(m).MapRange(); it.Next(); {
		p.key.value(key).SetIterKey(it)
		p.elem.value(elem).SetIterValue(it)
		g.search(p.key, key, 1)
		g.search(p.elem, elem, 1)
	}
}

// duplicate gives each span its place in the copy, and returns those that lie inside no other.
func (g *graph) duplicate() (outermost []span) {
	slices.SortFunc(g.queue, func(a, b span) int { return cmp.Or(cmp.Compare(a.start(), b.start()), cmp.Compare(b.end(), a.end())) })
	var outer span
	for i, s := range g.queue {
		if i > 0 && s.end() <= outer.end() {
			g.spans[s] = unsafe.Add(g.spans[outer], s.start()-outer.start())
			continue
		}
		outer, outermost = s, append(outermost, s)
		g.spans[s] = s.plan.duplicate(s.first, s.n)
	}
	return outermost
}

// noteMap records a map's copy before its entries are copied, as they may lead back to it. The graph may be nil.
func (g *graph) noteMap(old, fresh unsafe.Pointer) {
	if g != nil {
		g.maps[old] = fresh
	}
}
