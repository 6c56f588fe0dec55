"""The catalog's tables about stored data.

A file's versions form a line, and only the oldest are ever dropped. So it is enough to count what
the latest version uses, and to note the version with which a node or a chunk went out of use.
"""

FILE_TABLES = """
    -- A user's root has parent 0. With no parent, it is removed or not yet named.
    -- A folder has version 0, and the size and files of all below it.
    CREATE TABLE files (
        id INTEGER PRIMARY KEY AUTOINCREMENT, parent INT, name BLOB NOT NULL, home INT NOT NULL,
        dataset INT NOT NULL, size INT NOT NULL, files INT NOT NULL, modified REAL NOT NULL,
        version INT NOT NULL, chunk_size INT NOT NULL, executable INT NOT NULL,
        text INT NOT NULL, root BLOB NOT NULL
    );
    CREATE UNIQUE INDEX files_by_name ON files (parent, name);

    -- All but the latest.
    CREATE TABLE versions (
        file INT NOT NULL, version INT NOT NULL, size INT NOT NULL, modified REAL NOT NULL,
        text INT NOT NULL, root BLOB NOT NULL, superseded REAL NOT NULL, expires REAL NOT NULL,
        UNIQUE (file, version)
    );
    CREATE INDEX versions_by_expiry ON versions (expires);

    -- The nodes of a file's trees, but for the roots.
    CREATE TABLE branches (
        file INT NOT NULL, id TEXT NOT NULL, live INT NOT NULL, died INT NOT NULL,
        body BLOB NOT NULL, UNIQUE (file, id)
    );
    CREATE INDEX dead_branches ON branches (file, died) WHERE live = 0;

    -- The latest version takes `live` bytes from the chunk, at offsets from `low` to `high`.
    -- `whole`: all of the chunk is or was this file's.
    CREATE TABLE uses (
        file INT NOT NULL, chunk TEXT NOT NULL, live INT NOT NULL, died INT NOT NULL,
        low INT NOT NULL, high INT NOT NULL, whole INT NOT NULL, PRIMARY KEY (file, chunk)
    ) WITHOUT ROWID;
    CREATE INDEX uses_by_chunk ON uses (chunk);
    CREATE INDEX dead_uses ON uses (file, died) WHERE live = 0;

    -- The files and folders that have attributes of their own, by their id.
    CREATE TABLE datasets (
        id INTEGER PRIMARY KEY, home INT NOT NULL, secrecy INT NOT NULL, settings BLOB NOT NULL
    );

    -- The sums of `uses` for each dataset: all that a starting master has to read.
    -- A `mixed` chunk also holds bytes that are not this dataset's, of that greater secrecy.
    CREATE TABLE members (
        dataset INT NOT NULL, chunk TEXT NOT NULL, size INT NOT NULL, files INT NOT NULL,
        live INT NOT NULL, small INT NOT NULL, mixed INT NOT NULL, PRIMARY KEY (dataset, chunk)
    ) WITHOUT ROWID;
    CREATE INDEX members_by_chunk ON members (chunk);
    CREATE INDEX loose_members ON members (dataset)
        WHERE live > 0 AND small + mixed + (2 * live < size) > 0;

    CREATE TABLE copies (
        dataset TEXT NOT NULL, id TEXT NOT NULL, host TEXT NOT NULL, PRIMARY KEY (dataset, id, host)
    ) WITHOUT ROWID;

    -- Each writer's last change, and the answer to give if it comes again.
    CREATE TABLE writers (
        owner TEXT NOT NULL, writer TEXT NOT NULL, number INT NOT NULL, answer BLOB NOT NULL,
        at REAL NOT NULL, PRIMARY KEY (owner, writer)
    ) WITHOUT ROWID;
"""
