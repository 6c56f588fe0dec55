"""What the two `doctor` commands share."""
