"""What runs before a program, to keep its writes from the user's files. It needs the standard library alone."""
