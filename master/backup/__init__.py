"""Encrypted, incremental copies of a whole grid, and the way back from one."""
