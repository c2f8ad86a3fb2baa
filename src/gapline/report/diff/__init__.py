"""A comparison as a pull-request comment, or as plain data."""
