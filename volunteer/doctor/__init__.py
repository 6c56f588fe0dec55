"""`bitdew-volunteer doctor`."""
