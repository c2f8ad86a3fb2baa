"""The pipeline's configuration: config/config.yaml, and what Snakemake's command line lays over it."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gapline.settings.document import Document

FILE = Path("config/config.yaml")
OWN_FILE = Path("config/gapline.yaml")  # for a repository in which FILE is another program's
FILES = (OWN_FILE, OWN_FILE.with_suffix(".yml"), FILE, FILE.with_suffix(".yml"))

_SECTION = "gapline"
_HANDED_ON = "GAPLINE_SETTINGS"


@dataclass(frozen=True)
class Settings:
    mode: str = "auto"
    processes: int = 3
    time_limit_s: float = 300
    counters: bool = False
    workloads: dict[str, dict[str, Any]] = field(default_factory=dict)
    commands: dict[str, dict[str, Any]] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)  # where each workload's entry stands, for errors

    def hand_on(self) -> None:
        """To the steps, by the environment: in a rule's params, any change would measure every workload again."""
        os.environ[_HANDED_ON] = json.dumps(asdict(self))


def handed_on() -> Settings | None:
    text = os.environ.pop(_HANDED_ON, None)
    return Settings(**json.loads(text)) if text else None


def project_files(root: Path = Path()) -> list[Path]:
    return [root / path for path in FILES if (root / path).exists()][:1]


def load(paths: Iterable[Path], given: Mapping[str, Any] | None = None, origin: str = "--config") -> Settings:
    """Later files win, and `given` wins over all. A workload's entry is replaced whole."""
    from gapline.settings.document import Document, as_text, read

    fields: dict[str, Any] = {"workloads": {}, "commands": {}, "places": {}}
    for document in [*map(read, paths), Document(origin, as_text(given or {}))]:
        for name, value in _fields(_own_section(document)).items():
            fields[name] = fields[name] | value if isinstance(value, dict) else value
    return Settings(**fields)


def _own_section(document: "Document") -> "Document":
    """A file that another workflow shares keeps gapline's keys under `gapline`."""
    if isinstance(document.content, dict) and _SECTION in document.content:
        document.content = document.content[_SECTION]
        document.lines = {key[1:]: line for key, line in document.lines.items() if key[0] == _SECTION}
    return document


def _fields(document: "Document") -> dict[str, Any]:
    from gapline.settings import commands, validation, values

    content = validation.validated(document)
    entries = {section: content.get(section, {}) for section in ("workloads", "commands")}
    return content | {
        "workloads": {
            name: {parameter: values.python(value) for parameter, value in parameters.items()}
            for name, parameters in entries["workloads"].items()
        },
        "commands": {
            name: commands.expanded(document, ("commands", name), entry) for name, entry in entries["commands"].items()
        },
        "places": {name: document.place((section, name)) for section, names in entries.items() for name in names},
    }
