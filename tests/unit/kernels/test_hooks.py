"""The probe's hooks on a library's launches."""

import json
import subprocess
import sys
import textwrap
import traceback
from types import SimpleNamespace

import pytest
from support.kernels import needs_compilers

from gapline.capture.probe.kernels import Watcher, load_hook


class Library:
    def launch(self, size):
        if size < 0:
            raise ValueError(size)
        return size


@pytest.fixture
def watcher(tmp_path):
    def look(given, named, result):
        facts = {"size": 1 // given[1], "arrays": [], "code": lambda may_compile: {"cubin": b"code"}}
        return given[1], lambda: facts

    watcher = Watcher(tmp_path, tmp_path / "noted")
    watcher.watch(Library, "launch", look)
    yield watcher
    watcher.rest()


def test_each_kind_of_launch_is_noted_once_and_none_while_steps_are_timed(watcher, tmp_path):
    assert [Library().launch(size) for size in (1, 1, 2)] == [1, 1, 2]
    watcher.rest()
    assert not hasattr(Library.launch, "__wrapped__") and Library().launch(3) == 3
    watcher.write()
    noted = [json.loads(path.read_text()) for path in sorted((tmp_path / "noted").glob("*.json"))]
    assert [each["size"] for each in noted] == [1, 0]
    assert (tmp_path / "noted" / noted[0]["cubin"]).read_bytes() == b"code"


def test_the_program_gets_its_own_errors_and_none_of_a_hooks(watcher):
    assert Library().launch(0) == 0
    with pytest.raises(ValueError) as raised:
        Library().launch(-1)
    assert [frame.filename for frame in traceback.extract_tb(raised.tb)] == [__file__] * 2


def test_a_view_has_the_span_of_memory_that_it_lies_in():
    backwards = Watcher.array("a", 1000, (3, 2), (-40, 8), "float32", 4)
    assert (backwards["start"], backwards["bytes"]) == (920, 92)
    assert Watcher.array("a", 0, (3, 0), None, "torch.int8", 1)["bytes"] == 0


@pytest.mark.parametrize(
    ("shape", "strides", "merged"),
    [
        ((4, 1, 8), [(32, 32, 4), (0, 0, 0)], ([32], [[4], [0]])),
        ((4, 8), [(32, 4), (4, 16)], ([4, 8], [[32, 4], [4, 16]])),
    ],
)
def test_an_elementwise_kernels_axes_are_merged_as_cupy_does(shape, strides, merged):
    assert load_hook("cupy")._merge_axes(shape, strides) == merged


@needs_compilers
def test_the_real_libraries_are_hooked_and_left_as_they_were(tmp_path):
    program = """
        import pathlib, sys
        from gapline.capture.probe import kernels
        watcher = kernels.start(pathlib.Path(), pathlib.Path("noted"))
        import cupy, numba.cuda, triton
        methods = [(cupy.RawKernel, "__call__"), (cupy.ElementwiseKernel, "__call__"), (triton.JITFunction, "run")]
        methods.append((numba.cuda.dispatcher._LaunchConfiguration, "__call__"))
        for resting in (False, True):
            watcher.rest(resting)
            assert [hasattr(getattr(*each), "__wrapped__") for each in methods] == [not resting] * 4
            try:
                cupy.RawKernel("", "k")()
            except TypeError as error:
                assert "positional" in str(error)
        try:
            cupy.RawKernel.name = None
        except TypeError:
            sys.exit(0)
        sys.exit("CuPy's class was left open")"""
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], cwd=tmp_path, check=True)


def test_a_numba_array_on_the_host_and_a_tuple_become_their_parameters():
    import numpy as np

    arrays, on_device = [], {"typestr": "<f8", "data": (64, False), "shape": (2,)}
    values = (SimpleNamespace(__cuda_array_interface__=on_device), 1 + 2j, np.float32(0.5), True)
    assert list(load_hook("numba").parameters(Watcher, "all", values, arrays)) == [0, 0, 2, 8, 64, 2, 8, 1, 2, 0.5, 1]
