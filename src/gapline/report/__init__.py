"""What is to be said, as plain data in no output format."""
