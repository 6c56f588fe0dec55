"""The HTTPS API that clients use."""
