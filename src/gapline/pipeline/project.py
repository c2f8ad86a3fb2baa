"""A project's workloads, and where it keeps its files."""

import hashlib
import json
import os
import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gapline import settings
from gapline.base import bundled, files
from gapline.base.errors import GaplineError
from gapline.pipeline import meaning, sources
from gapline.store import recording
from gapline.store.recording import CONFIGURATION

OWN_PACKAGES = ("gapline", "trace_tables", *bundled.PARSERS)

_RESERVED = ("all", "readme", "block_sweeps", "sync_antipatterns")
_SCRIPT_SUFFIXES = (".py", ".sh", ".cu", ".cuh", ".h", ".hpp", ".c", ".cpp")


def key_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def folder_of(package: str) -> Path:
    spec = find_spec(package)
    assert spec and spec.origin
    return Path(spec.origin).parent


@cache
def code_key(*packages: str) -> str:
    """A hash of gapline's own code, or of some packages of it, taken without importing them."""
    paths = [path for package in packages or OWN_PACKAGES for path in sorted(folder_of(package).rglob("*"))]
    return key_of([files.text_hash(path) for path in paths if path.suffix in (".py", ".json", ".js", ".css")])


@dataclass(frozen=True)
class HarnessScript:
    """A workload in workloads/, as it stands in the working tree."""

    name: str
    script: Path
    parameters: dict[str, Any] = field(default_factory=dict)

    @property
    def root(self) -> Path:
        """The folder from which its sources are named."""
        return self.script.parent

    @cached_property
    def declared(self) -> dict[str, str]:
        """The hashes of the sources that are known before it runs."""
        entry = {CONFIGURATION: key_of(self.parameters)} if self.parameters else {}
        return sources.hashes([self.script.name], self.root) | entry

    @property
    def description(self) -> str:
        return dict(meaning.docstrings(self.script)).get("", "")


@dataclass(frozen=True)
class ConfiguredCommand:
    """A plain script or command from the configuration."""

    name: str
    root: Path
    entry: dict[str, Any]

    @cached_property
    def declared(self) -> dict[str, str]:
        """Its entry, the files that this lists, and the scripts among its words, as in sh -c 'python x.py'."""
        words = {part for case in self.entry["cases"] for word in case["words"] for part in (word, *word.split())}
        named = {os.path.normpath(word) for word in words if word.endswith(_SCRIPT_SUFFIXES) and _is_inside(word)}
        listed = {name for pattern in self.entry["sources"] for name in _matching(pattern, self.root)}
        measured = {key: value for key, value in self.entry.items() if key not in ("description", "time_limit_s")}
        return sources.hashes(named | listed, self.root) | {CONFIGURATION: key_of(measured)}

    @property
    def description(self) -> str:
        return self.entry.get("description", "")


Measurable = HarnessScript | ConfiguredCommand


@dataclass(frozen=True)
class Project:
    root: Path = Path()
    given: settings.Settings | None = None  # in place of the project's own configuration

    @property
    def recordings(self) -> Path:
        return self.root / "recordings"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def results(self) -> Path:
        return self.root / "results"

    @cached_property
    def configuration(self) -> settings.Settings:
        return self.given or settings.load(settings.project_files(self.root))

    @cached_property
    def workloads(self) -> dict[str, Measurable]:
        scripts, configured = scripts_in(self.root / "workloads"), self.configuration
        self._check_entries(scripts)
        found: dict[str, Measurable] = {}
        for name, script in scripts.items():
            found[name] = HarnessScript(name, script, configured.workloads.get(name, {}))
        for name, entry in configured.commands.items():
            found[name] = ConfiguredCommand(name, self.root, entry)
        return dict(sorted(found.items()))

    def require_workloads(self) -> None:
        if not self.workloads:
            configuration = (settings.project_files(self.root) or [settings.FILE])[0]
            raise GaplineError(
                f"There is no workload in {self.root.absolute()}. List a command in {configuration} or put a script "
                "in workloads/, and run this from the project's folder."
            )

    def _check_entries(self, scripts: dict[str, Path]) -> None:
        places = self.configuration.places
        for name in self.configuration.workloads:
            if name not in scripts:
                from gapline.settings.document import suggestion

                raise GaplineError(f"{places[name]}: workloads/ has no such script. {suggestion(name, scripts)}")
        for name, entry in self.configuration.commands.items():
            _check_name(name, f"the command at {places[name]}")
            if name in scripts:
                raise GaplineError(f"{places[name]}: {scripts[name]} has that name. Keep plain scripts out of there.")
            for pattern in entry["sources"]:
                if not _matching(pattern, self.root):
                    raise GaplineError(f"{places[name]}: the source {pattern} matches no file inside the project.")

    def sources(self, name: str, manifest: dict[str, Any]) -> sources.RecordedSources:
        return sources.RecordedSources(manifest, self.workloads[name].root, self.workloads[name].declared)

    def page_key(self, name: str, recorded: Path) -> str:
        """Changes whenever the workload's page would: with its recording, its sources or gapline itself."""
        contents = {file: hashlib.sha256(data).hexdigest() for file, data in files.read_folder(recorded).items()}
        workload = self.workloads[name]
        now = sources.hashes(recording.source_names(recorded), workload.root) | workload.declared
        return key_of(contents, now, self.configuration.commands.get(name), code_key())


def scripts_in(folder: Path) -> dict[str, Path]:
    """Each workload's script by name. Files that start with an underscore are helpers."""
    listed = sorted(folder.iterdir()) if folder.is_dir() else []  # glob would pass over a folder that it may not read
    found = {path.stem: path for path in listed if path.suffix == ".py" and path.name[0] not in "_."}
    for name, path in found.items():
        _check_name(name, str(path))
    return found


def _check_name(name: str, origin: str) -> None:
    if not re.fullmatch(r"[^\W_][\w.-]*", name):
        raise GaplineError(f"Rename {origin}: a workload's name may hold letters, digits, '_', '-' and '.' only.")
    if name.lower() in _RESERVED:
        raise GaplineError(f"Rename {origin}: reports/{name} is taken by the pipeline itself.")


def _is_inside(name: str) -> bool:
    return not name.startswith("/") and ".." not in Path(name).parts


def _matching(pattern: str, root: Path) -> set[str]:
    """The files below `root` that a pattern matches, or that lie in a folder that it matches."""
    parts = Path(pattern).parts
    if not parts or not _is_inside(pattern) or any("**" in part and part != "**" for part in parts):
        return set()
    found = {path for match in root.glob(pattern) for path in (match, *files.below(match))}
    return {path.relative_to(root).as_posix() for path in found if path.is_file() and "__pycache__" not in path.parts}
