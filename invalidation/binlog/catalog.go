package binlog

import (
	"reflect"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// catalog is what one connection knows of the tables that it follows: the rules', and their ancestors.
type catalog struct {
	server server
	rules  *change.Rules

	ancestry *ancestry
	stale    bool // the ancestry is to be read again
	tables   map[change.Table]*definition

	ids       map[change.Table]uint64 // of every table in the log, where that may be a new parent
	checkedTo mysql.Position          // the foreign keys were read after the log had got here
}

// definition is a table as the log has it under one id. The server gives it another at every change
// of its definition, so that also tells of an ALTER that was not logged.
type definition struct {
	id      uint64
	present layout // when that id was first seen
	logged  layout // what of that can be found in its rows
	fits    bool   // else its rows may be misread
}

func newCatalog(s server, rules *change.Rules) (*catalog, error) {
	c := &catalog{server: s, rules: rules, stale: true, tables: map[change.Table]*definition{}, ids: map[change.Table]uint64{}}
	return c, c.refresh()
}

func (c *catalog) refresh() (err error) {
	if c.stale {
		c.ancestry, err = c.server.ancestry(c.rules)
		c.stale = false
	}
	return err
}

func (c *catalog) follows(t change.Table) bool { return c.rules.Watches(t) || c.ancestry.isParent(t) }

// define notes the table of the rows that come next. altered is set if it has changed in a way that no statement told of.
func (c *catalog) define(logged *replication.TableMapEvent) (altered bool, err error) {
	table := tableOf(logged)
	if err := c.refresh(); err != nil || !c.follows(table) {
		return false, err
	}
	former := c.tables[table]
	if former != nil && former.id == logged.TableID {
		return false, nil
	}
	d := &definition{id: logged.TableID}
	if d.present, err = c.server.layout(table); err != nil {
		return false, err
	}
	d.logged, d.fits = d.present.fitted(logged)
	c.tables[table] = d
	return former != nil && !d.present.extends(former.present), c.checkKeys(table)
}

// checkParent looks for foreign keys that were added without a trace in the log, when a table in the transaction
// after from has a new id. MySQL gives one to a new parent, and names no child before a cascade, as MariaDB does.
func (c *catalog) checkParent(logged *replication.TableMapEvent, from mysql.Position) error {
	const maxIDs = 10_000
	table := tableOf(logged)
	if id, known := c.ids[table]; known && id == logged.TableID || c.ancestry.logged || c.server.flavor() == mysql.MariaDBFlavor {
		return nil
	}
	if len(c.ids) >= maxIDs {
		clear(c.ids)
	}
	c.ids[table] = logged.TableID
	if c.checkedTo.Name != "" && from.Compare(c.checkedTo) < 0 { // so that a backlog costs one look
		return nil
	}
	status, err := c.server.status()
	if err != nil {
		return err
	}
	c.checkedTo = status.end.inLog()
	for _, child := range c.ancestry.tables {
		if err := c.checkKeys(child); err != nil {
			return err
		}
	}
	return nil
}

// checkKeys reads the ancestry again if a table's foreign keys are not what they were.
func (c *catalog) checkKeys(t change.Table) error {
	keys, _, err := c.server.foreignKeys(t)
	if err != nil {
		return err
	}
	c.stale = c.stale || !reflect.DeepEqual(keys, c.ancestry.keysOf[folded(t)])
	return c.refresh()
}

// forget is for a table that a statement has changed, whose caches have been cleared for that.
func (c *catalog) forget(t change.Table) {
	for table := range c.tables {
		if folded(table) == folded(t) {
			delete(c.tables, table)
		}
	}
	c.stale = true
}

// forgetIDs is for a server that has started again, and so gives the same ids to other definitions.
func (c *catalog) forgetIDs() {
	const none = ^uint64(0) // an id has 48 bits
	for _, d := range c.tables {
		d.id = none
	}
	clear(c.ids)
}

func tableOf(logged *replication.TableMapEvent) change.Table {
	return change.Table{Database: string(logged.Schema), Name: string(logged.Table)}
}
