"""Exports an Nsight Systems report to SQLite."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from nsys_tidy.files import staged
from nsys_tidy.kinds import Kind, is_whole_report, kind_of
from nsys_tidy.locate import INSTALL_HINT, locate, why_absent
from trace_tables.errors import TraceError


def export(report: str | os.PathLike[str], sqlite_path: str | os.PathLike[str]) -> None:
    """Writes the export of a .nsys-rep or .qdrep to `sqlite_path`, and nothing anywhere if that fails."""
    report, target = Path(report), Path(sqlite_path)
    if kind_of(report) is not Kind.REPORT:
        raise TraceError(f"{report} is an export already. Give the .nsys-rep or .qdrep that nsys recorded.")
    nsys = locate()
    if nsys is None:
        raise TraceError(f"{report} is a report, which only nsys can export, and {why_absent()}. {INSTALL_HINT}")
    with staged(target, report) as draft:
        # nsys sees only the scratch folder, so it can leave nothing beside the report, and no name can mislead it.
        link = draft.with_name("report.qdrep" if report.suffix == ".qdrep" else "report.nsys-rep")
        try:
            link.symlink_to(report.absolute())
        except OSError:
            shutil.copyfile(report, link)
        output = draft.with_name("export.sqlite")
        status, said = _run(nsys, draft.parent, "export", "--type", "sqlite", "--output", output.name, link.name)
        if status or not output.exists() or "Exportation error" in said:
            raise TraceError(_explain(nsys, report, draft.parent, status, said))
        output.chmod(0o600)  # it holds the environment
        output.replace(draft)


def _run(nsys: Path, folder: Path, *arguments: str) -> tuple[int, str]:
    try:
        done = subprocess.run(
            [nsys, *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError as error:
        raise TraceError(f"{nsys} cannot be run: {error.strerror}. {INSTALL_HINT}") from None
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")


def _explain(nsys: Path, report: Path, folder: Path, status: int, said: str) -> str:
    lines = (line.strip() for line in re.sub(r"Processing .*?\]|Exportation error:", "", said).splitlines())
    last_words = next((line for line in reversed(list(lines)) if line), f"exit status {status}")[:200]
    version_status, banner = _run(nsys, folder, "--version")
    version = re.search(r"\d{4}(\.\d+){1,2}", banner)
    if version_status or not version:
        return f"{nsys} does not work ({last_words}). {INSTALL_HINT}"
    if not is_whole_report(report):
        return f"{report} is truncated: the end of the report is missing. Copy it again, or record it again."
    if re.search("disk|space", last_words, re.IGNORECASE):
        return f"nsys ran out of room to export {report} ({last_words}). Make room in {folder.parent}, or set TMPDIR."
    fix = "Install an nsys at least as new as the one that recorded it, or export it to SQLite on that machine"
    if re.search("Version not supported|missing required fields|newer", said):
        return f"{report} is from a newer nsys than the installed {version[0]}, which cannot read it. {fix}."
    return (
        f"nsys {version[0]} cannot export {report} ({last_words}): the report is damaged, or from a newer nsys. {fix}."
    )
