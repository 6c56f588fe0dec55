"""Versioned blobs: their trees, and the client that reads and writes them."""
