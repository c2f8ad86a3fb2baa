"""Changes to the user's source: what one is, and what they are written with."""
