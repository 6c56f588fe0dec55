"""Renting nodes."""
