"""What the compiled code of a kernel says of it, line by line, and what other block shapes would give."""
