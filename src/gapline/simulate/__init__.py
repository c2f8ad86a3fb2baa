"""One dependency graph of a program's calls and GPU activities, and the times that follow from it."""
