"""The master's decisions. Events and the time come in, instructions go out; there is no I/O."""
