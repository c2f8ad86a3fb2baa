import subprocess
import sys

import pytest
from support.scripts import one_variant, write_workload
from support.workloads import FOLDER


def run(script, *arguments):
    return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)


def test_a_script_prints_a_row_for_each_configuration(tmp_path):
    done = run(write_workload(tmp_path / "double.py"), "--processes", "2")
    assert done.returncode == 0, done.stderr
    rows = [line.split() for line in done.stdout.splitlines() if " cpu " in line and "no GPU" not in line]
    assert [row[0] for row in rows] == ["multiply", "in_strips", "in_strips"]
    assert all("to" in row for row in rows), "each time has an interval"


def test_set_changes_the_problem(tmp_path):
    script = write_workload(tmp_path / "double.py", one_variant("assert a.size == 1000\nreturn a + a"))
    assert run(script, "--check", "--set", "n=1e3").returncode == 0
    assert run(script, "--check").returncode == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--set", "m=3"], "no parameter 'm', only: n"), (["--only", "add"], "There are: multiply, in_strips")],
)
def test_an_unknown_name_is_bad_input(tmp_path, arguments, message):
    done = run(write_workload(tmp_path / "double.py"), *arguments)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("softmax", "torch"),
        ("attention", "triton"),
        ("stencil5", "cupy"),
        ("vec_add", "numba"),
        ("cuda_graph", "cuda.core"),
    ],
)
def test_a_shipped_script_without_its_package_says_one_sentence(name, package):
    for needed in ["cupy", "torch"] if package == "triton" else ["cupy"]:
        pytest.importorskip(needed)
    absent = f"import runpy, sys; sys.modules[{package!r}] = None; sys.path[0] = {str(FOLDER)!r}; del sys.argv[0]"
    done = run("-c", f"{absent}; runpy.run_path(sys.argv[0], run_name='__main__')", FOLDER / f"{name}.py")
    assert done.returncode == 2
    (sentence,) = done.stderr.splitlines()
    assert f"{package} is not installed" in sentence


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("[!_]*.py")))
def test_every_shipped_script_explains_a_missing_package(name):
    assert "\n\nimport _optional" in (FOLDER / name).read_text()


@pytest.mark.parametrize(
    ("body", "status"),
    [("import gapline\nraise gapline.Skipped('it needs luck')", 0), ("raise ModuleNotFoundError(name='torch')", 2)],
)
def test_nothing_to_run_is_a_fault_of_the_set_up_only_if_a_package_is_missing(tmp_path, body, status):
    done = run(write_workload(tmp_path / "double.py", one_variant(body)))
    assert (done.returncode, len(done.stderr.splitlines())) == (status, 1)
