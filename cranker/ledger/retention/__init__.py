"""What becomes of old rows."""
