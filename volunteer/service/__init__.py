"""Starts the agent at login, through the service manager of the user who asks."""
