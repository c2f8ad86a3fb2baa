"""What patterns are written with: the loop that they search, and the matches that they give."""
