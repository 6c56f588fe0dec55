"""`grid.executor()`: calls of Python functions, each certified like any task."""
