"""A job's libraries: read from its header, resolved once, and built and cached on each host."""
