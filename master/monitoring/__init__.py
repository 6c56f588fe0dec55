"""What the master tells of itself: its health and its metrics."""
