"""Finds out whether the machine is in use, on battery or busy."""
