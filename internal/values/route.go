package values

import (
	"cmp"
	"reflect"
	"slices"
)

// route leads straight to one of a value's times. Most types have a few, in fields of their own,
// and routes that are worked out once spare each value a tour.
type route struct {
	at    place
	steps []*field // nil follows a pointer
}

// maxRoutes also ends the search in a type that has very many paths.
const maxRoutes = 32

// routesOf returns a route to each time, in the order of their places. It returns nil if only a tour can
// find them all: some are in a collection or an interface, the type is recursive, or two have one place.
func routesOf(root *node) []route {
	f := routeFinder{open: map[*node]bool{}}
	if !f.search(root, origin, nil) {
		return nil
	}
	slices.SortFunc(f.routes, func(a, b route) int { return cmp.Compare(a.at, b.at) })
	for i := 1; i < len(f.routes); i++ {
		if f.routes[i].at == f.routes[i-1].at {
			return nil
		}
	}
	return f.routes
}

type routeFinder struct {
	routes []route
	open   map[*node]bool // being searched
}

// search names places as a tour does.
func (r *routeFinder) search(n *node, at place, steps []*field) bool {
	switch kind := n.typ.Kind(); {
	case n.holds&aTime == 0:
		return true
	case r.open[n], kind != reflect.Pointer && kind != reflect.Struct:
		return false
	case n.is&aTime != 0:
		r.routes = append(r.routes, route{at.of(n), slices.Clone(steps)})
		return len(r.routes) <= maxRoutes
	}
	r.open[n] = true
	defer delete(r.open, n)
	if n.elem != nil {
		return r.search(n.elem, at, append(steps, nil))
	}
	for i := range n.fields {
		if f := &n.fields[i]; !f.remote && !r.search(f.node, at.inside(f), append(steps, f)) {
			return false
		}
	}
	return true
}

// follow reports false if a pointer on the way is nil.
func (r route) follow(v reflect.Value) (reflect.Value, bool) {
	for _, f := range r.steps {
		switch {
		case f != nil:
			v = f.in(v)
		case v.IsNil():
			return v, false
		default:
			v = v.Elem()
		}
	}
	return v, true
}
