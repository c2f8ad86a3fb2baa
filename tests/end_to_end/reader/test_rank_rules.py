import shutil

from support.command import run_gapline
from support.exports import TRACES, assert_same_tables
from support.projects import snakemake

import gapline

TARGET = "results/_ranks/my traces/late/report"


def test_each_rank_is_parsed_once_as_its_own_job(tmp_path, capsys):
    run_gapline(capsys, "init", tmp_path)
    traces = shutil.copytree(TRACES / "late-rank", tmp_path / "my traces/late")
    done = snakemake(tmp_path, TARGET)
    assert (done.returncode, done.stdout.count("(Rule: parse_rank)")) == (0, 3), done.stdout
    assert (tmp_path / TARGET / "report.md").is_file()
    assert_same_tables(gapline.read(tmp_path / TARGET / "ranks"), gapline.read(traces))

    (traces / "rank2.pt.trace.json.xz").unlink()
    done = snakemake(tmp_path, TARGET)
    assert (done.returncode, done.stdout.count("(Rule: parse_rank)")) == (0, 0), done.stdout
    assert gapline.read(tmp_path / TARGET / "ranks").health.check.tolist() == ["missing_ranks"]
