"""The catalog's tables about stored data."""

FILE_TABLES = """
    CREATE TABLE datasets (key TEXT PRIMARY KEY, settings BLOB NOT NULL, manifest BLOB NOT NULL);
    CREATE TABLE copies (
        dataset TEXT NOT NULL, id TEXT NOT NULL, host TEXT NOT NULL, PRIMARY KEY (dataset, id, host)
    ) WITHOUT ROWID;
"""
