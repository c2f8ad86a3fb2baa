"""Compiles a Triton kernel with other constants. It is run by its path, in the program's own Python, with no GPU.

Its folder has orders.json, and gets N.cubin and N.json for each version as that is done.
"""

import json
import multiprocessing
import os
import runpy
import signal
import sys
from contextlib import suppress
from pathlib import Path

FOLDER = Path(sys.argv[1])
ORDERS = json.loads((FOLDER / "orders.json").read_text())


def compile_version(number: int) -> None:
    import triton
    from triton.backends.compiler import GPUTarget

    signal.alarm(ORDERS["seconds"])
    recipe, tuning = ORDERS["recipe"], dict(ORDERS["tunings"][number])
    options = recipe["options"] | {"num_warps": int(tuning.pop("num_warps"))}
    constants = {name: eval(text, MODULE) for name, text in (recipe["constants"] | tuning).items()}
    attributes = {(at,): each for at, each in recipe["attributes"]}
    with suppress(Exception):  # such constants do not suit it
        source = triton.compiler.ASTSource(MODULE[recipe["name"]], recipe["signature"], constants, attributes)
        compiled = triton.compile(source, GPUTarget("cuda", recipe["capability"], 32), options)
        (FOLDER / f"{number}.cubin").write_bytes(compiled.asm["cubin"])
        facts = {"entry": compiled.name, "shared_bytes": compiled.metadata.shared, "ttir": compiled.asm["ttir"]}
        (FOLDER / f"{number}.part").write_text(json.dumps(facts))
        (FOLDER / f"{number}.part").rename(FOLDER / f"{number}.json")


if __name__ == "__main__":
    signal.alarm(ORDERS["seconds"])
    sys.path[:] = ORDERS["recipe"]["path"]
    (FOLDER / "kernel.py").write_text(ORDERS["recipe"]["module"])
    MODULE = runpy.run_path(str(FOLDER / "kernel.py"))
    compile_version(0)  # the first loads much that the others then share
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(compile_version, range(1, len(ORDERS["tunings"])), 1)
