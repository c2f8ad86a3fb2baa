"""On a busy host, nsys now and then gives up before the program has begun, and leaves its agent."""

import os
import shlex
from contextlib import suppress

import psutil
import pytest

from gapline.base.errors import GaplineError
from gapline.capture import program
from gapline.capture.sandbox import held_back
from nsys_tidy.locate import locate

pytestmark = pytest.mark.nsys

UNRELIABLE = """#!/bin/sh
echo >> {starts}
[ "$(wc -l < {starts})" -gt {failures} ] && exec {nsys} "$@"
for word; do
    case $word in --session-new=*)
        {nsys} start --sample=none --cpuctxsw=none "$word" || echo "no agent" >> {starts}
    esac
done
echo "Connection to Agent lost."
exit 1
"""


@pytest.fixture
def failing(tmp_path, monkeypatch):
    def install(failures):
        paths = {"starts": tmp_path / "out/starts", "nsys": locate()}
        script = UNRELIABLE.format(failures=failures, **{name: shlex.quote(str(each)) for name, each in paths.items()})
        (tmp_path / "nsys").write_text(script)
        (tmp_path / "nsys").chmod(0o755)
        monkeypatch.setenv("GAPLINE_NSYS", str(tmp_path / "nsys"))
        return paths["starts"]

    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path)
    return install


def agents():
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                "--start-agent" in process.cmdline()
                and process.environ().get("GAPLINE_NSYS") == os.environ["GAPLINE_NSYS"]
            ):
                found.append(process)
    return found


def test_nsys_gets_a_second_start_and_the_program_runs_once(tmp_path, failing):
    starts = failing(1)
    assert program.capture(["sh", "-c", "echo ran >> runs"], tmp_path / "out/trace.nsys-rep").undisturbed
    assert (tmp_path / "out/trace.nsys-rep").exists()
    assert (tmp_path / "runs").read_text() == "ran\n"
    assert starts.read_text() == "\n\n"


def test_the_second_start_is_in_the_sandbox_too(tmp_path, failing):
    failing(1)
    with held_back(tmp_path) as sandbox:
        ending = program.capture(["sh", "-c", "echo ran > runs"], tmp_path / "out/trace.nsys-rep", sandbox=sandbox)
    assert ending.undisturbed and (tmp_path / "out/trace.nsys-rep").exists()
    assert not (tmp_path / "runs").exists()


def test_a_lasting_failure_is_named_and_leaves_no_agent(tmp_path, failing):
    starts = failing(9)
    with pytest.raises(GaplineError, match=r"did not start the program: .*Connection to Agent lost"):
        program.capture(["true"], tmp_path / "out/trace.nsys-rep")
    assert starts.read_text() == "\n\n"
    assert not psutil.wait_procs(agents(), timeout=10)[1]
