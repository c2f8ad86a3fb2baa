"""With only a trace, the report shows an edit, and says that it is untested."""

import shutil

from support.command import run_gapline
from support.projects import ROOT


def test_a_real_traces_finding_gets_its_edit_and_the_source_stays(capsys, tmp_path):
    program = shutil.copy(ROOT / "benchmarks/programs/held_out/numba_waves.py", tmp_path)
    before, trace = (tmp_path / program).read_text(), ROOT / "tests/traces/held-out/numba_waves.sqlite.xz"
    assert run_gapline(capsys, "report", trace, "--source", tmp_path, "--out", tmp_path / "out").code == 0
    section = (tmp_path / "out/report.md").read_text().partition("## Untested suggestions")[2]
    assert "have not been run, timed or checked" in section and "\n-                cuda.synchronize()" in section
    assert (tmp_path / program).read_text() == before and not (tmp_path / "out/fix.patch").exists()
