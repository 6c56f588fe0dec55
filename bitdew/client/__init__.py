"""Submitting jobs and reading their results, from Python."""
