"""What travels between machines, and the connections that carry it."""
