"""Where a project keeps its files, and the content keys that decide what must be made again."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gapline import settings
from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.pipeline import sources
from gapline.store.recording import CONFIGURATION, source_names

_CODE_SUFFIXES = (".py", ".json", ".js", ".css")


def key_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@cache
def code_key(package: str, *parts: str) -> str:
    """A hash of a package's code, or of some parts of it, taken without importing them."""
    spec = find_spec(package)
    assert spec and spec.origin
    root = Path(spec.origin).parent
    found = [path for part in parts or ["."] for path in (root / part, *(root / part).rglob("*"))]
    return key_of(sources.hashes([path for path in found if path.suffix in _CODE_SUFFIXES], root))


@dataclass(frozen=True)
class Source:
    """A harness workload as it stands in the working tree."""

    name: str
    script: Path
    parameters: dict[str, Any] = field(default_factory=dict)
    recorded: tuple[str, ...] = ()  # the names of the sources in its recording

    @property
    def root(self) -> Path:
        return self.script.parent

    @cached_property
    def files(self) -> list[Path]:
        return sources.files_of(self.script)

    @cached_property
    def hashes(self) -> dict[str, str]:
        entry = {CONFIGURATION: key_of(self.parameters)} if self.parameters else {}
        return sources.hashes_of_names(self.recorded, self.root) | sources.hashes(self.files, self.root) | entry

    @property
    def description(self) -> str:
        return sources.docstring(self.script)


@dataclass(frozen=True)
class Command:
    """A plain script or command from the configuration."""

    name: str
    root: Path
    entry: dict[str, Any]
    recorded: tuple[str, ...] = ()  # the names of the sources in its recording

    @cached_property
    def files(self) -> list[Path]:
        words = list(dict.fromkeys(tuple(case["words"]) for case in self.entry["cases"]))
        listed = [path for pattern in self.entry["sources"] for path in sources.matching(pattern, self.root)]
        return sorted({*listed, *sources.files_of_command([word for each in words for word in each], self.root)})

    @cached_property
    def hashes(self) -> dict[str, str]:
        measured = {key: value for key, value in self.entry.items() if key not in ("description", "time_limit_s")}
        found = sources.hashes_of_names(self.recorded, self.root) | sources.hashes(self.files, self.root)
        return found | {CONFIGURATION: key_of(measured)}

    @property
    def description(self) -> str:
        return self.entry.get("description", "")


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
    def workloads(self) -> dict[str, Source | Command]:
        scripts, configured = sources.scripts(self.root / "workloads"), self.configuration
        self._check_entries(scripts)
        found: dict[str, Source | Command] = {
            **{name: Source(name, script, configured.workloads.get(name, {})) for name, script in scripts.items()},
            **{name: Command(name, self.root, entry) for name, entry in configured.commands.items()},
        }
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
            sources.check_name(name, f"the command at {places[name]}")
            if name in scripts:
                raise GaplineError(f"{places[name]}: {scripts[name]} has that name. Keep plain scripts out of there.")
            for pattern in entry["sources"]:
                if not sources.matching(pattern, self.root):
                    raise GaplineError(f"{places[name]}: the source {pattern} matches no file inside the project.")

    def as_recorded(self, name: str, folder: Path | None = None) -> Source | Command:
        """The workload, with the files that its recorded run read among its sources."""
        return replace(self.workloads[name], recorded=source_names(folder or self.recordings / name))

    def page_key(self, name: str, recording: Path | None = None) -> str:
        """Changes whenever the workload's page would: with its recording, its sources or gapline itself."""
        stored = files.read_folder(recording or self.recordings / name)
        contents = {file: hashlib.sha256(data).hexdigest() for file, data in stored.items()}
        source = self.as_recorded(name, recording)
        described = source.description if isinstance(source, Command) else ""
        return key_of(contents, source.hashes, described, *map(code_key, ("gapline", "nsys_tidy", "trace_tables")))
