"""Runs changed programs in scratch places, compares their results, and times them."""
