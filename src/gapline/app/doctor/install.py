"""Installs nsys for this user alone, from conda-forge's build of Nsight Compute. It needs no root and no conda."""

import asyncio
import re
import shutil
import subprocess
from pathlib import Path

from gapline.base.errors import GaplineError
from gapline.capture.driver import Gpu
from nsys_tidy.locate import own_prefix
from trace_tables.scratch import private_folder

TERMS = "It downloads about 450 MB from conda-forge, takes 1.5 GB, and comes under NVIDIA's licence"

_TESTED, _ITS_NEWEST_CUDA = "nsight-compute ==2025.3.1.4", (13, 0)
_LIBRARIES = {"elfutils": "libdw.so.1", "libcap": "libcap.so.2"}  # which its importer needs, and its package lacks


def install_nsys(gpu: Gpu | None) -> Path:
    """Gives the folder. A failure leaves an earlier install as it was."""
    prefix = own_prefix()
    prefix.parent.mkdir(parents=True, exist_ok=True)
    newer = gpu is not None and gpu.cuda > _ITS_NEWEST_CUDA
    with private_folder(prefix.parent) as scratch:
        try:
            asyncio.run(
                _fetch(["nsight-compute" if newer else _TESTED, *_LIBRARIES], scratch / "new", scratch / "cache")
            )
        except Exception as error:  # rattler's errors share no class
            raise GaplineError(
                f"nsys could not be installed ({error}). Check the network, and the room in {prefix.parent}."
            ) from None
        for importer in (scratch / "new").glob("nsight-compute*/host/*/QdstrmImporter"):
            _lend_libraries(scratch / "new/lib", importer)
        shutil.rmtree(prefix, ignore_errors=True)
        (scratch / "new").rename(prefix)
    return prefix


async def _fetch(packages: list[str], prefix: Path, cache: Path) -> None:
    import rattler

    gateway, machine = rattler.Gateway(cache_dir=cache), rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, gateway, virtual_packages=machine)
    await rattler.install(records, prefix, cache_dir=cache)


def _lend_libraries(libraries: Path, importer: Path) -> None:
    """It looks only in its own folder and in the system's. LD_LIBRARY_PATH would reach the profiled program too."""
    needed = [libraries / name for name in _LIBRARIES.values()]
    listed = subprocess.run(["ldd", *needed], capture_output=True, text=True).stdout
    for library in (*needed, *(libraries / name for name in re.findall(r"(\S+) =>", listed))):
        if library.exists() and not importer.with_name(library.name).exists():
            shutil.copy(library, importer.parent)
