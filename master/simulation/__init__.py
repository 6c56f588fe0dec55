"""The production scheduler on simulated desktops and simulated time."""
