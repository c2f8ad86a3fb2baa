"""The workflow, the example workloads and their recordings, which the wheel holds as data, and the parsers."""

from pathlib import Path

PARSERS = ("nsys_tidy", "kineto_tidy", "xla_tidy")  # the packages that each read one format of trace


def folder() -> Path:
    """The wheel's copy, or the checkout itself when gapline runs from one."""
    package = Path(__file__).resolve().parents[1]
    return package / "data" if (package / "data").is_dir() else package.parents[1]


def snakefile() -> str:
    """The path of gapline's Snakefile, for Snakemake's `include:` or a `module`'s `snakefile:`."""
    return str(folder() / "Snakefile")
