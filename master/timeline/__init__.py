"""The record of each job's runs. Only `keeping` does I/O."""
