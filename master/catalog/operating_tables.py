"""The catalog's tables for retention and monitoring."""

OPERATING_TABLES = """
    CREATE TABLE facts (name TEXT PRIMARY KEY, value REAL NOT NULL);
    CREATE TABLE terms (job TEXT PRIMARY KEY, term TEXT NOT NULL, since REAL NOT NULL);
    CREATE INDEX terms_by_age ON terms (term, since);
    CREATE TABLE idle (
        kind TEXT NOT NULL, key TEXT NOT NULL, since REAL NOT NULL, PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
    CREATE TABLE spending (payer TEXT PRIMARY KEY, amount REAL NOT NULL);
"""
