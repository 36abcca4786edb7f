package feedtest

import (
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
)

// KeyCase is one value as each route carries it, and the one key that all must give.
type KeyCase struct {
	Name string
	// Watch makes a cache with the case's type of key.
	Watch func(table, column string) Probe

	// Binlog and Postgres hold SQL: a column's type and a literal. Canal holds a mysqlType, and the
	// Debeziums the JSON members of a field's schema; their values are JSON.
	Binlog, Postgres, Canal, Debezium, DebeziumPostgres Sent
}

// Sent is a value on one route. Without a Type, the route has no such value.
type Sent struct {
	Type, Value string
	// Also is a second spelling that is deleted too.
	Also string
	// Clears is set if the route cannot carry the value exactly.
	Clears bool
	// MariaDB is set if MySQL has no such type.
	MariaDB bool
}

// Probe is a cache, its rule, and the check of what it was told.
type Probe struct {
	Rule  feed.Rule
	Reset func()
	Check func(Sent)
}

func key[K comparable](want K) func(table, column string) Probe {
	return func(table, column string) Probe {
		cache := NewRecorder[K](column)
		return Probe{feed.Table(cache, table, column), cache.Reset, func(sent Sent) {
			ginkgo.GinkgoHelper()
			keys, clears := []any{want}, 0
			if sent.Clears {
				keys, clears = nil, 1
			} else if sent.Also != "" {
				keys = append(keys, sent.Also)
			}
			gomega.Expect(cache.Keys()).To(gomega.ConsistOf(keys))
			gomega.Expect(cache.Clears()).To(gomega.Equal(clears))
		}}
	}
}

func as(typ, value string) Sent { return Sent{Type: typ, Value: value} }

func typed(typ, value string) Sent { return as(`"type":"`+typ+`"`, value) }

func named(typ, name, value string) Sent {
	return as(`"type":"`+typ+`","name":"io.debezium.`+name+`"`, value)
}

func decimal(scale, value string) Sent {
	return as(`"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"`+scale+`"}`, value)
}

func (s Sent) also(spelling string) Sent { s.Also = spelling; return s }
func (s Sent) clears() Sent              { s.Clears = true; return s }
func (s Sent) mariaDB() Sent             { s.MariaDB = true; return s }

// and returns c, and c for another type of key, which has no second spelling.
func and[K comparable](c KeyCase, name string, want K) []KeyCase {
	other := c
	other.Name, other.Watch = c.Name+" as "+name, key(want)
	for _, s := range []*Sent{&other.Binlog, &other.Postgres, &other.Canal, &other.Debezium, &other.DebeziumPostgres} {
		s.Also = ""
	}
	return []KeyCase{c, other}
}

// KeyCases are the keys that package feed documents. The databases are real. Canal's and Debezium's values
// are written from their source and documentation.
func KeyCases() (all []KeyCase) {
	const id, v1 = "f81d4fae-7dec-41d0-a765-00a0c91e0000", "123e4567-e89b-12d3-a456-426614174000"
	noon := time.Date(2026, 1, 1, 12, 0, 0, 500e6, time.UTC)
	for _, cases := range [][]KeyCase{
		and(KeyCase{
			Name: "a large integer", Watch: key("9007199254740993"),
			Binlog: as("BIGINT", "9007199254740993"), Postgres: as("bigint", "9007199254740993"), Canal: as("bigint(20)", `"9007199254740993"`),
			Debezium: typed("int64", "9007199254740993"), DebeziumPostgres: typed("int64", "9007199254740993"),
		}, "an int64", int64(9007199254740993)),
		and(KeyCase{
			Name: "a negative integer", Watch: key("-7"),
			Binlog: as("MEDIUMINT", "-7"), Postgres: as("smallint", "-7"), Canal: as("mediumint(9)", `"-7"`),
			Debezium: typed("int32", "-7"), DebeziumPostgres: typed("int16", "-7"),
		}, "an int8", int8(-7)),
		{{
			Name: "an unsigned integer", Watch: key(uint64(math.MaxUint64)),
			Binlog: as("BIGINT UNSIGNED", "18446744073709551615"), Postgres: as("numeric(20)", "18446744073709551615"),
			Canal: as("bigint(20) unsigned", `"18446744073709551615"`), Debezium: typed("int64", "-1"), DebeziumPostgres: decimal("0", `"AP//////////"`),
		}, {
			Name: "an unsigned integer of 24 bits", Watch: key(16777215),
			Binlog: as("MEDIUMINT UNSIGNED", "16777215"), Canal: as("mediumint unsigned", `"16777215"`), Debezium: typed("int32", "16777215"),
		}},
		and(KeyCase{
			Name: "ZEROFILL", Watch: key("42"),
			Binlog: as("INT(5) ZEROFILL", "42").also("00042"), Canal: as("int(5) unsigned zerofill", `"42"`).also("00042"), Debezium: typed("int64", "42"),
		}, "an int", 42),
		{{
			Name: "a decimal", Watch: key("-12.50"),
			Binlog: as("DECIMAL(6,2)", "-12.5"), Postgres: as("numeric(6,2)", "-12.5"), Canal: as("decimal(6,2)", `"-12.5"`),
			Debezium: decimal("2", `"+x4="`), DebeziumPostgres: typed("string", `"-12.50"`),
		}, {
			Name: "a decimal with ZEROFILL", Watch: key("0.50"),
			Binlog: as("DECIMAL(4,2) ZEROFILL", ".5").also("00.50"), Canal: as("decimal(4,2) unsigned zerofill", `"0.5"`).also("00.50"), Debezium: decimal("2", "0.5"),
		}, {
			Name: "a whole decimal as an int", Watch: key(7),
			Binlog: as("DECIMAL(6,2)", "7"), Postgres: as("numeric", "7.0"), Canal: as("decimal(6,2)", `"7.0"`),
			Debezium: typed("string", `"7.00"`), DebeziumPostgres: named("struct", "data.VariableScaleDecimal", `{"scale":1,"value":"Rg=="}`),
		}, {
			Name: "a fraction as an int", Watch: key(0),
			Binlog: as("DECIMAL(6,2)", "7.5").clears(), Postgres: as("numeric", "7.5").clears(), Canal: as("decimal(6,2)", `"7.5"`).clears(),
			Debezium: decimal("2", `"Au4="`).clears(),
		}, {
			Name: "a float", Watch: key(""),
			Binlog: as("DOUBLE", "0.1").clears(), Postgres: as("float8", "0.1").clears(), Canal: as("double", `"0.1"`).clears(),
			Debezium: typed("double", "0.1").clears(),
		}, {
			Name: "a truth value", Watch: key(true),
			Binlog: as("BOOL", "TRUE"), Postgres: as("boolean", "true"), Canal: as("tinyint(1)", `"1"`),
			Debezium: typed("int16", "1"), DebeziumPostgres: typed("boolean", "true"),
		}, {
			Name: "bits", Watch: key(258),
			Binlog: as("BIT(10)", "258"), Postgres: as("bit(10)", "B'0100000010'"), Canal: as("bit(10)", `"258"`), Debezium: named("bytes", "data.Bits", `"AgE="`),
		}, {
			Name: "text", Watch: key(" Zoë's 🎲"),
			Binlog: as("VARCHAR(9)", "' Zoë''s 🎲'"), Postgres: as("text", "' Zoë''s 🎲'"), Canal: as("varchar(9)", `" Zoë's 🎲"`),
			Debezium: typed("string", `" Zoë's 🎲"`), DebeziumPostgres: typed("string", `" Zoë's 🎲"`),
		}, {
			Name: "text that ends in a space", Watch: key("Al "),
			Binlog: as("VARCHAR(9)", "'Al '"), Postgres: as("varchar(9)", "'Al '"), Canal: as("varchar(9)", `"Al "`),
			Debezium: typed("string", `"Al "`), DebeziumPostgres: typed("string", `"Al "`).also("Al"),
		}, {
			Name: "padded text", Watch: key("Al"),
			Binlog: as("CHAR(4)", "'Al '"), Postgres: as("char(4)", "'Al'").also("Al  "), Canal: as("char(4)", `"Al"`),
			Debezium: typed("string", `"Al"`), DebeziumPostgres: typed("string", `"Al  "`).also("Al  "),
		}},
		and(KeyCase{
			Name: "bytes", Watch: key("\xff\x01\x00\x00"),
			Binlog: as("BINARY(4)", "0xff01"), Postgres: as("bytea", `'\xff010000'`), Canal: as("binary(4)", `"ÿ\u0001"`),
			Debezium: typed("bytes", `"/wEAAA=="`), DebeziumPostgres: typed("bytes", `"/wEAAA=="`),
		}, "an array", [4]byte{255, 1}),
		and(KeyCase{
			Name: "a UUID", Watch: key(id),
			Binlog: as("UUID", "'"+id+"'").mariaDB(), Postgres: as("uuid", "upper('"+id+"')::uuid"), Canal: as("uuid", `"\ufffd\u001dO\ufffd}"`).clears(),
			DebeziumPostgres: named("string", "data.Uuid", `"`+id+`"`),
		}, "a uuid.UUID", uuid.MustParse(id)),
		{{
			Name: "a UUID of version 1", Watch: key(v1), Binlog: as("UUID", "'"+v1+"'").mariaDB(), Canal: as("uuid", `"`+v1+`"`),
		}, {
			Name: "a UUID in 16 bytes", Watch: key(uuid.MustParse(id)),
			Binlog: as("BINARY(16)", "0xf81d4fae7dec41d0a76500a0c91e0000"), Postgres: as("bytea", `'\xf81d4fae7dec41d0a76500a0c91e0000'`),
			Canal: as("binary(16)", `"ø\u001dO®}ìAÐ§e\u0000\u00a0É\u001e"`), Debezium: typed("bytes", `"+B1Prn3sQdCnZQCgyR4AAA=="`),
		}, {
			Name: "an enum", Watch: key("u's"),
			Binlog: as("ENUM('eu','u''s')", "'u''s'"), Postgres: as("region", "'u''s'"), Canal: as("enum('eu','u''s')", `"2"`),
			Debezium: named("string", "data.Enum", `"u's"`), DebeziumPostgres: named("string", "data.Enum", `"u's"`),
		}, {
			Name: "a set", Watch: key("a,c"),
			Binlog: as("SET('a','b','c')", "'c,a'"), Canal: as("set('a','b','c')", `"5"`), Debezium: named("string", "data.EnumSet", `"a,c"`),
		}, {
			Name: "a domain", Watch: key("2026-01-01"), Postgres: as("birthday", "'2026-01-01'"),
		}, {
			Name: "a year", Watch: key("2026"), Binlog: as("YEAR", "2026"), Canal: as("year(4)", `"2026"`), Debezium: named("int32", "time.Year", "2026"),
		}},
		and(KeyCase{
			Name: "a date", Watch: key("2026-01-01"),
			Binlog: as("DATE", "'2026-01-01'"), Postgres: as("date", "'2026-01-01'"), Canal: as("date", `"2026-01-01"`),
			Debezium: named("int32", "time.Date", "20454"), DebeziumPostgres: as(`"type":"int32","name":"org.apache.kafka.connect.data.Date"`, "20454"),
		}, "a time.Time", noon.Truncate(24*time.Hour)),
		{{
			Name: "a time", Watch: key("09:05:00"),
			Binlog: as("TIME(3)", "'09:05'").also("09:05:00.000"), Postgres: as("time(3)", "'09:05'"), Canal: as("time(3)", `"09:05:00.000"`).also("09:05:00.000"),
			Debezium: named("int64", "time.MicroTime", "32700000000"), DebeziumPostgres: named("int32", "time.Time", "32700000"),
		}, {
			Name: "a negative time", Watch: key("-100:00:01.25"),
			Binlog: as("TIME(2)", "'-100:00:01.25'"), Canal: as("time(2)", `"-100:00:01.25"`), Debezium: named("int64", "time.MicroTime", "-360001250000"),
		}},
		and(KeyCase{
			Name: "a timestamp", Watch: key("2026-01-01 12:00:00.5"),
			Binlog: as("DATETIME(3)", "'2026-01-01 12:00:00.5'").also("2026-01-01 12:00:00.500"), Postgres: as("timestamp", "'2026-01-01 12:00:00.5'"),
			Canal:    as("datetime(3)", `"2026-01-01 12:00:00.500"`).also("2026-01-01 12:00:00.500"),
			Debezium: named("int64", "time.Timestamp", "1767268800500"), DebeziumPostgres: named("int64", "time.MicroTimestamp", "1767268800500000"),
		}, "a time.Time", noon),
		and(KeyCase{
			Name: "a timestamp with a zone", Watch: key("2026-01-01 12:00:00.5"),
			Binlog: as("TIMESTAMP(1) NULL", "FROM_UNIXTIME(1767268800.5)"), Postgres: as("timestamptz", "'2026-01-01 14:00:00.5+02'"),
			Canal:    as("timestamp(1)", `"2026-01-01 20:00:00.5"`).clears(),
			Debezium: named("string", "time.ZonedTimestamp", `"2026-01-01T12:00:00.5Z"`), DebeziumPostgres: named("string", "time.ZonedTimestamp", `"2026-01-01T12:00:00.500000Z"`),
		}, "a time.Time", noon),
		{{
			Name: "an endless timestamp", Watch: key(""),
			Postgres: as("timestamp", "'infinity'").clears(), DebeziumPostgres: named("int64", "time.MicroTimestamp", "9223372036825200000").clears(),
		}, {
			Name: "a rounded timestamp", Watch: key(""), Debezium: as(`"type":"int64","name":"org.apache.kafka.connect.data.Timestamp"`, "1767268800500").clears(),
		}},
		and(KeyCase{
			Name: "an IPv6 address", Watch: key("2001:db8::100"),
			Binlog: as("INET6", "'2001:0DB8:0::100'").mariaDB(), Postgres: as("inet", "'2001:0DB8:0::100'"), Canal: as("inet6", `" \u0001\r\ufffd"`).clears(),
			DebeziumPostgres: typed("string", `"2001:db8::100"`),
		}, "a netip.Addr", netip.MustParseAddr("2001:db8::100")),
		{{
			Name: "an IPv4 address", Watch: key("192.0.2.0"),
			Binlog: as("INET4", "'192.0.2.0'").mariaDB(), Postgres: as("inet", "'192.0.2.0'"), DebeziumPostgres: typed("string", `"192.0.2.0"`),
		}, {
			Name: "a network", Watch: key(netip.MustParsePrefix("192.0.2.0/24")),
			Postgres: as("cidr", "'192.0.2/24'"), DebeziumPostgres: typed("string", `"192.0.2.0/24"`),
		}, {
			Name: "a point", Watch: key(""),
			Binlog: as("POINT", "POINT(1,2)").clears(), Postgres: as("point", "'(1,2)'").clears(), Canal: as("point", `"\u0000"`).clears(),
			Debezium: named("struct", "data.geometry.Point", `{"x":1.0,"y":2.0}`).clears(),
		}},
	} {
		all = append(all, cases...)
	}
	return all
}

// DescribeKeys has a spec for each case that a database carries. One row has them all: insert makes a
// table with the columns, follows it with the rules, calls reset, inserts the values and waits for the feed.
func DescribeKeys(table string, route func(KeyCase) Sent, insert func(columns, values string, rules []feed.Rule, reset func())) {
	var cases []KeyCase
	var probes []Probe
	ginkgo.BeforeAll(func() {
		var columns, values []string
		var rules []feed.Rule
		probes = nil
		for i, c := range cases {
			name := fmt.Sprint("K", i)
			probes = append(probes, c.Watch(table, name))
			columns, values, rules = append(columns, name+" "+route(c).Type), append(values, route(c).Value), append(rules, probes[i].Rule)
		}
		insert(strings.Join(columns, ", "), strings.Join(values, ", "), rules, func() {
			for _, p := range probes {
				p.Reset()
			}
		})
	})
	for _, c := range KeyCases() {
		if i := len(cases); route(c).Type != "" {
			cases = append(cases, c)
			ginkgo.It(c.Name, func() { probes[i].Check(route(c)) })
		}
	}
}
