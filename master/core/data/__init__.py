"""The data scheduler: where each datum is, where it should be, and how it gets there."""
