import subprocess
import sys

import pytest
from support.scripts import one_variant, write_workload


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
