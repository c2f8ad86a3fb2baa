"""Tries a launch with other block shapes, in a process of its own."""
