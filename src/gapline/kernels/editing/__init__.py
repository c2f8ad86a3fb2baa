"""The edits that mend a mistake inside a kernel, in Python or in CUDA C++, wherever that is mechanical."""
