package postgres

import (
	"context"
	_ "embed"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

//go:embed columns.sql
var columnsSQL string

// usage is a row of columns.sql.
type usage struct {
	Name        string
	IgnoresCase bool
	Generates   []string
}

// checkColumns refuses rules that the log could serve, but that would leave old values. It runs only at the
// start: a migration that drops an ignored column must not stop the release that still names it.
func (s server) checkColumns(ctx context.Context, c catalog) error {
	for _, rule := range s.Rules.WithTables() {
		unknown, in := slices.Clone(rule.Ignored()), ""
		for _, f := range c.families {
			if !f.isNamedBy(rule) {
				continue
			}
			columns, err := query[usage](ctx, s, columnsSQL, f.members[0].OID)
			if err != nil {
				return err
			}
			in = f.members[0].String()
			for _, column := range columns {
				if err := column.check(rule, in); err != nil {
					return err
				}
				unknown = slices.DeleteFunc(unknown, func(name string) bool { return name == strings.ToLower(column.Name) })
			}
		}
		if len(unknown) > 0 {
			return follow.Refuse("table %s has no column %s: correct the rule's Ignore", in, unknown[0])
		}
	}
	return nil
}

func (u usage) check(rule change.Rule, table string) error {
	name := strings.ToLower(u.Name)
	if err := rule.CheckCase(table, name); err != nil && u.IgnoresCase {
		return follow.Refuse("%w", err)
	}
	for _, generated := range u.Generates {
		if slices.Contains(rule.Ignored(), name) && !slices.Contains(rule.Ignored(), strings.ToLower(generated)) {
			return follow.Refuse("column %s of %s is generated from %s, and the log does not show it change: ignore both, or neither", generated, table, u.Name)
		}
	}
	return nil
}
