"""Immutable data, its names, and the attributes that say where it lives."""
