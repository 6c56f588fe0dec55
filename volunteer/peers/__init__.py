"""Connections between agents, by whatever route works."""
