"""The dashboard: a page on loopback, and the small server between it and the user's master."""
