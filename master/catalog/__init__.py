"""What the master remembers across restarts, in SQLite."""
