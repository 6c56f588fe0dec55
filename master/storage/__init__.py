"""The namespace of folders and versioned files, and its upkeep."""
