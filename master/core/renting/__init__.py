"""Decisions about renting: how many nodes, where, for how long, and on whose money."""
