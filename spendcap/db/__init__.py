"""Transactions, locks and hand-written SQL: what every write stands on. Private.

Django's ORM takes longer to build a query than the database takes to run it, so what stands in
front of every paid call is written by hand. Under the locks there is one read and one write,
however many tenants and rows there are. Rows travel as JSON both ways, so the text of a statement
never changes, and PostgreSQL keeps it prepared.

    tables.py    says what is read and written; the only file to change for a new table
    sql.py       turns that into each database's SQL
    database.py  runs it: `Database.read` gives structs, and `Database.write` takes `Writes`

A struct's fields are its table's columns, by name. Nothing is filled in silently: a field that is
no column, and a column that a row leaves out, each raise `ShapeError`. A row that exists gets
every column anew, but for those that its `Upsert` names as kept.
"""
