"""Analysis: DataFrames in, DataFrames out. No SQL, files or plots."""
