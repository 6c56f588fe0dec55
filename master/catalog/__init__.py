"""What the master remembers across restarts, in SQLite."""

import sys

# sqlite-utils would import these to know their types, and double a master's start and memory.
_unwanted = {"numpy", "pandas"} - sys.modules.keys()
sys.modules.update(dict.fromkeys(_unwanted))  # type: ignore[arg-type]
try:
    import sqlite_utils  # noqa: F401
finally:
    for _name in _unwanted:
        del sys.modules[_name]
