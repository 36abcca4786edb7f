// Package transactions has the specs of three recipes that make a cache follow a transaction's commit:
// sqltx for database/sql, pgxtx for pgx and gormtx for GORM. docs/consistency.md explains them.
//
// It is a module of its own, so that the library depends on no ORM. LONG=1 adds the slow specs.
package transactions
