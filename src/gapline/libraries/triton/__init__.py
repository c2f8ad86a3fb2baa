"""Triton. A kernel has the bare name of its Python function, so only the frames tell that it is Triton's."""

from gapline.libraries import Library

COMPILING = r"^triton/(?:compiler/compiler\.py:compile$|runtime/autotuner\.py:(?:\w+\.)?_bench$)"

LIBRARY = Library("triton", "Triton", dispatching=r"^triton/", compiling=COMPILING)
