"""The master: catalog, scheduling, API and the `bitdew` command."""
