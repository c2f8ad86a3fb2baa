"""PTX, which every compiler of kernels gives: reading it, and running a few blocks of it on the host."""
