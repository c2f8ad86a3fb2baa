"""What patterns are written with."""
