"""Finds the kinds of step in a trace, and makes the profile of each, which everything later reads."""
