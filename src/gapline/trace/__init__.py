"""A trace's tables as DataFrames, and what is read straight from them."""
