"""Confines task processes. docs/sandbox.md says what is promised."""
