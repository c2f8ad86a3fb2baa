"""The stored form of a workload's last real run: a folder of recording.json, trace.sqlite.xz and outcome.json."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from gapline.base import git
from gapline.base.errors import GaplineError

FORMAT = 1
FILES = MANIFEST, TRACE, OUTCOME = "recording.json", "trace.sqlite.xz", "outcome.json"

CONFIGURATION = "its configuration"  # stands among the sources for a workload's entry in the configuration
COMMAND = "command"  # the kind of a configured command's recording, and the name of its one variant
STEP_PROBLEM = {"timed": "step"}  # its `problem`, if its samples are steps and not whole runs

_RESTORE = "Restore it from git, or profile the workload again."


@dataclass(frozen=True)
class Outcome:
    """Why the latest attempt left no new recording."""

    status: str  # failed or skipped
    reason: str

    def encode(self) -> str:
        return json.dumps({"format": FORMAT, "status": self.status, "reason": self.reason}, indent=1) + "\n"


@dataclass(frozen=True)
class Recording:
    """A workload's last good run, and the outcome of a later attempt. Either or both may be absent."""

    folder: Path
    manifest: dict[str, Any] | None
    outcome: Outcome | None

    @property
    def trace(self) -> Path:
        return self.folder / TRACE

    @property
    def is_command(self) -> bool:
        return self.manifest is not None and self.manifest.get("kind") == COMMAND

    def trace_of(self, case: dict[str, Any]) -> Path:
        """A harness workload's cases share one trace. Each of a command's has a whole trace to itself."""
        return self.folder / case.get("trace", TRACE)


def trace_name(case_number: int) -> str:
    return f"trace-{case_number + 1}.sqlite.xz" if case_number else TRACE


def is_further_trace(name: str) -> bool:
    return bool(re.fullmatch(r"trace-\d+\.sqlite\.xz", name))


def encode(manifest: dict[str, Any], *traces: bytes) -> dict[str, bytes]:
    """A recording's files. The manifest has a line for each variant and case, which keeps its diffs readable."""
    named = {trace_name(number): trace for number, trace in enumerate(traces)}
    hashes = [{"trace": name, "trace_sha256": hashlib.sha256(trace).hexdigest()} for name, trace in named.items()]
    if manifest.get("kind") == COMMAND:
        manifest = manifest | {"cases": [case | own for case, own in zip(manifest["cases"], hashes, strict=True)]}

    def lines(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n" + ",\n".join(f"  {lines(item)}" for item in value) + "\n ]"
        return json.dumps(value, ensure_ascii=False, allow_nan=False)

    fields = {"format": FORMAT, **manifest, "trace_sha256": hashes[0]["trace_sha256"]}
    text = "{\n" + ",\n".join(f' "{key}": {lines(value)}' for key, value in fields.items()) + "\n}\n"
    return {MANIFEST: text.encode(), **named}


def load(folder: Path) -> Recording:
    manifest, trace = _read(folder / MANIFEST, "manifest"), folder / TRACE
    if manifest is None and trace.exists():
        raise GaplineError(f"The recording {folder} is damaged: it has no {MANIFEST}. {_RESTORE}")
    if manifest is not None:
        _check_trace(trace, manifest["trace_sha256"])
        for case in manifest["cases"]:
            if "trace" in case:
                _check_trace(folder / case["trace"], case["trace_sha256"])
        _check_references(folder / MANIFEST, manifest)
    return Recording(folder, manifest, read_outcome(folder))


def source_names(folder: Path) -> tuple[str, ...]:
    """The files that a recording was made from. It is quick, and leaves it to `load` to report any damage."""
    try:
        return tuple(json.loads((folder / MANIFEST).read_bytes())["sources"].keys())
    except (OSError, ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return ()


def _check_trace(trace: Path, sha256: str) -> None:
    if not trace.is_file():
        raise GaplineError(f"The recording {trace.parent} is damaged: it has no {trace.name}. {_RESTORE}")
    if hashlib.sha256(git.checked_out(trace)).hexdigest() != sha256:
        raise GaplineError(f"{trace} is damaged, or is not the trace that {MANIFEST} describes. {_RESTORE}")


def read_outcome(folder: Path) -> Outcome | None:
    fields = _read(folder / OUTCOME, "outcome")
    return fields and Outcome(fields["status"], fields["reason"])


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def _read(path: Path, kind: str) -> Any:
    try:
        fields = json.loads(git.checked_out(path), parse_constant=_refuse_constant)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, RecursionError) as error:
        raise GaplineError(f"{path} is damaged: {error}. {_RESTORE}") from error
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise GaplineError(f"{path} has format {version}, and this gapline reads up to {FORMAT}. Upgrade gapline.")
    if fault := next(_validator(kind).iter_errors(fields), None):
        raise GaplineError(f"{path} is damaged at {fault.json_path}: {fault.message[:200]}. {_RESTORE}")
    return fields


@cache
def _validator(kind: str) -> Any:
    import jsonschema

    schema = json.loads(resources.files("gapline.store").joinpath("recording.schema.json").read_bytes())
    return jsonschema.Draft202012Validator({"$ref": f"#/$defs/{kind}", **schema})


def _check_references(path: Path, manifest: dict[str, Any]) -> None:
    declared = {variant["name"] for variant in manifest["variants"]}
    used = {case["variant"] for case in manifest["cases"]}
    fixed = {variant["fixes"] for variant in manifest["variants"]} - {None}
    if odd := (declared ^ used) | (fixed - declared):
        raise GaplineError(f"{path} is damaged: its variants and cases disagree about {min(odd)!r}. {_RESTORE}")
