"""Runs the advice as it is worded. A case is a function in advice/, which checks the fix against the unfixed code."""

import ast
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from gapline.libraries import advice_of, libraries
from gapline.patterns import patterns
from gapline.patterns.shared.pattern import Family

FOLDER = Path(__file__).with_name("advice")
# The files that try each library's advice. Advice that names no library may be in any.
FILES = {
    "cupy": ["with_cupy.py"],
    "numba": ["with_numba.py"],
    "jax": ["with_jax.py"],
    "torch": ["with_torch.py"],
    None: [path.name for path in FOLDER.glob("*.*")],
}
SETTINGS = {
    "expandable_segments": "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    "no_recompiling": "TORCH_LOGS=recompiles",
    "graph_breaks_are_logged": "TORCH_LOGS=graph_breaks",
    "no_retracing": "JAX_EXPLAIN_CACHE_MISSES=1",
    "no_interface_sync": "NUMBA_CUDA_ARRAY_INTERFACE_SYNC=0",
}
CASES = [
    (path.stem, node.name)
    for path in sorted(FOLDER.glob("with_*.py"))
    for node in ast.parse(path.read_text()).body
    if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(("module", "case"), CASES)
def test_a_librarys_advice(module, case, tmp_path):
    """Each has a process of its own, as settings are read at start-up and a failed capture spoils what follows."""
    if find_spec(library := module.removeprefix("with_")) is None:
        pytest.skip(f"{library} is not installed")
    settings = dict([SETTINGS[case].split("=")]) if case in SETTINGS else {}
    code = f"import sys; sys.path.append({str(FOLDER)!r}); import {module}; {module}.{case}()"
    run(
        sys.executable, "-c", code, cwd=tmp_path, env=os.environ | settings | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    )


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_the_runtimes_advice(tmp_path):
    run("nvcc", "-arch=native", FOLDER / "runtime.cu", "-o", tmp_path / "runtime")
    run(tmp_path / "runtime")


def code_of(name):
    """Without comments, docstrings or imports, which run no advice."""
    text = (FOLDER / name).read_text()
    return re.sub(r'(?s:""".*?""")|(#|//).*|^(import|from) .*', "", text, flags=re.MULTILINE)


def is_run(span, library):
    """`f()` stands for any call of f, and `...` or a field for any arguments."""
    wanted = re.escape(re.sub(r"{\w+}", "...", span)).replace(r"\(\)", r"\(.*\)").replace(r"\.\.\.", ".*")
    edges = r"(?<!\w)" * span[0].isalpha(), r"(?!\w)" * span[-1].isalnum()
    return span in SETTINGS.values() or any(re.search(wanted.join(edges), code_of(name)) for name in FILES[library])


def test_all_code_in_the_advice_is_run():
    """Advice for a busy GPU is run by benchmarks/programs/busy too, which times it."""
    spans = set()
    for name, pattern in patterns().items():
        by_library = {None: pattern.advice, **{each: advice_of(each).get(name, ()) for each in libraries()}}
        for library, advice in by_library.items() if pattern.family != Family.BUSY else ():
            words = " ".join([*(each.fix for each in advice), *(() if library else pattern.phrases.values())])
            spans |= {(span, library if library in FILES else None) for span in re.findall("`(.+?)`", words)}
    spans.discard(("gapline fix", "cupy"))  # fix/test_graphs_of_rows_and_products.py runs that edit
    assert spans
    assert [span for span in spans if not is_run(*span)] == []
    assert SETTINGS.keys() <= {case for _, case in CASES}
    assert not is_run("torch.cuda.synchronize()", "cupy")
