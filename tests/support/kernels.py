"""Kernels compiled by the real compilers, and judged, with no GPU."""

import textwrap
from functools import cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from gapline.edits.sources import Sources
from gapline.kernels.bounds import expected_ns
from gapline.kernels.mistakes import mistakes_in
from gapline.patterns import patterns

needs_compilers = pytest.mark.skipif(
    not all(map(find_spec, ("cupy", "numba_cuda", "triton"))), reason="needs a CUDA extra, and Triton"
)
_folder = TemporaryDirectory(prefix="gapline-test-")
_numbers = count()


def _scratch():
    (folder := Path(_folder.name, str(next(_numbers)))).mkdir()
    return folder


@cache
def case_of(kind, name):
    """The case, its launch, and what is stored of that."""
    import offline

    case = next(case for case in offline.cases_in(kind) if case.name == name)
    launch = offline.noted_case(kind, case, _scratch())
    return case, launch, offline.judged(launch)


def judged_program(path):
    import offline

    return [offline.judged(launch, path.parent) for launch in offline.launches_of(path, _scratch())]


def mistakes_of(kernel):
    """On an H200, in the time that its code needs."""
    from offline import H200

    return mistakes_in(kernel, H200, expected_ns(kernel, H200))


def written(text):
    path = _scratch() / "program.py"
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip().encode())
    return path


def edited(path, mistake, which=0):
    """A copy of the program, with an edit for the mistake."""
    edit = list(patterns()[mistake.pattern].edits_for(mistake))[which]
    return written(edit.apply(Sources(path.parent)).read(path.name))
