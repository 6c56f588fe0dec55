"""What runs on a rented node before its agent. It has only the standard library."""
