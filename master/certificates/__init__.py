"""A job's certificate: what the master states, and how anyone checks it."""
