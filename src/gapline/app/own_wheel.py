"""Packs the gapline that is running as a wheel, so that a project's CI installs this very one with no index or URL."""

import base64
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from gapline.base import bundled
from gapline.pipeline.project import OWN_PACKAGES, folder_of

# What the wheel holds as data, as pyproject.toml lists it.
_DATA = ("Snakefile", ".gitattributes", ".github", "config", "profiles", "recordings", "rules", "workloads")
_WHEEL = "Wheel-Version: 1.0\nGenerator: gapline\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def name() -> str:
    return f"gapline-{metadata.version('gapline')}-py3-none-any.whl"


def content() -> bytes:
    """The same gapline always gives the same bytes."""
    installed, members = metadata.distribution("gapline"), dict[str, bytes]()
    for package in OWN_PACKAGES:
        members |= _below(folder_of(package), package)
    for part in _DATA:
        members |= _below(bundled.folder() / part, f"gapline/data/{part}")
    about = f"gapline-{installed.version}.dist-info"
    for file in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        members[f"{about}/{file}"] = (installed.read_text(file) or "").encode()
    members[f"{about}/WHEEL"] = _WHEEL.encode()
    record = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in members.items()]
    members[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"]).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        for path, data in members.items():
            wheel.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _below(start: Path, inside: str) -> dict[str, bytes]:
    paths = (path for path in sorted([start, *start.rglob("*")]) if "__pycache__" not in path.relative_to(start).parts)
    return {Path(inside, path.relative_to(start)).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
