"""Edits of CuPy, Numba and JAX programs that would pass a short check, and go wrong in a later step or another run."""

import ast
import re
import textwrap

import pytest
from support.editing import Program

from gapline.edits.evidence import FunctionFacts, Held, LineFacts
from gapline.edits.model import Refusal
from gapline.experiments.offers import from_libraries

START = "import time, cupy as cp, jax, numpy as np\nfrom numba import cuda\n"
KERNELS = """\
@cuda.jit
def move(u):
    u[cuda.grid(1)] += 1
@cuda.jit
def search(flag):
    if late:
        flag[0] = 1
"""
WAIT, READ, DOWNLOAD, KEEP, ONCE = "Drop the wait", "Read the value", "Download", "Keep the kernels'", "Make it once"
WAITING = "cp.cuda.Device().synchronize()  # sync_in_loop"
SUMMING = "total += float(u.sum())  # readback_in_loop"
GETTING = "host = u.get()  # pageable_copy"
LAUNCHING = "move[1, 2](u)  # pageable_copy"
ADD = "@cuda.jit\ndef add(rates, totals):\n    totals[0] += rates[0]\n"
ADDING = "add[1, 2](u, totals)  # pageable_copy"  # which writes to no array of the host's
STILL_WAITS = r"u_on_gpu.*\n    cuda\.synchronize\(\)"


def loop(*lines, rarely=""):
    lines = [*lines, f"if number == 999:\n    {rarely}"] if rarely else lines
    return "for number in range(steps):  # step\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def within(head, body):
    return f"{head}\n{textwrap.indent(body, '    ')}"


def in_every_step(source):
    loop = next(node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.For))
    return [statement.lineno for statement in loop.body]


def edited(folder, library, titles, body, **files):
    """`u` and `v` were seen to hold the host's arrays, unless the program is CuPy's."""
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    variables = dict.fromkeys("uv", Held("cupy" if library == "cupy" else "numpy", True))
    facts = FunctionFacts(variables=variables | {"update": Held("jitted", True)})
    program = Program(folder, START + KERNELS + body, library, observed=False)
    functions = {f"main.py:{line}": facts for line in range(30)}
    lines = {f"main.py:{line}": LineFacts(visits=4) for line in in_every_step(program.source)}
    evidence = program.evidence(steps=4, lines=lines, functions=functions, installed=("cupy",))
    sources, edits = evidence.sources, list(from_libraries(evidence))
    for title in titles.split(", "):
        sources = next(edit for edit in edits if edit.title.startswith(title)).apply(sources)
    return sources.text("main.py")


REPORT = "def report():\n    print(time.time())\n"
REFUSED = {
    "a wait before MPI sends": ("cupy", WAIT, "from mpi4py import MPI\n" + loop(WAITING, "world.Send(u)"), "mpi4py"),
    "a wait for a buffer that another file pins": ("cupy", WAIT, "import buffers\n" + loop(WAITING), "buffers.py has"),
    "a wait for a rare report's clock": ("cupy", WAIT, REPORT + loop(WAITING, rarely="report()"), "reads a clock"),
    "a wait for another file's clock": (
        "cupy",
        WAIT,
        "import watches\nwatch = watches.Watch()\n" + loop(WAITING, rarely="watch.lap()"),
        "watches.py:4 reads a clock",
    ),
    "a wait in a timed loop that returns": (
        "cupy",
        WAIT,
        within("def solve():", loop(WAITING, rarely="return")) + "solve()\nprint(time.time())",
        "may end the loop",
    ),
    "a wait for what a loop of no turns leaves unbound": (
        "jax",
        WAIT,
        loop("w = update()", "w.block_until_ready()  # sync_in_loop") + "print(time.time())",
        "w has no value",
    ),
    "a wait before JAX's input is filled again": (
        "jax",
        WAIT,
        loop("u[:] = number", "w = update(w, u)", "w.block_until_ready()  # sync_in_loop"),
        "JAX may still be copying",
    ),
    "a readback before JAX's input is filled again": (
        "jax",
        READ,
        "log = []\n" + loop("u[:] = number", "log.append(float(update(u)))  # readback_in_loop"),
        "JAX may still be copying",
    ),
    "a readback before a pinned buffer is filled again": (
        "cupy",
        READ,
        "batch = cupyx.empty_pinned(4)\n" + loop("batch[:] = number", "u = cp.asarray(batch)", SUMMING),
        "pinned",
    ),
    "a readback that has taken the place of a timer's wait": (
        "cupy",
        f"{WAIT}, {READ}",
        loop(WAITING, SUMMING, "print(time.time())"),
        "needs that wait",
    ),
    "a download for a rare report's clock": (
        "cupy",
        DOWNLOAD,
        REPORT + loop("move(u)", GETTING, rarely="print(host); report()"),
        "reads a clock",
    ),
    "a download of what its owner then changes": (
        "cupy",
        DOWNLOAD,
        loop("u = model.u", GETTING, "model.u *= 0.5", rarely="print(host)"),
        "may change u",
    ),
    "a download with two names": (
        "cupy",
        DOWNLOAD,
        loop("move(u)", f"host = last = {GETTING[7:]}", rarely="print(host, last)"),
        "not offered",
    ),
    "a download of what a loop of no turns leaves unbound": (
        "cupy",
        DOWNLOAD,
        "host = None\n" + loop("u = make()", GETTING, rarely="print(host)") + "print(host)",
        "u has no value",
    ),
    "a download into the caller's buffer": (
        "numba",
        DOWNLOAD,
        within("def run(d, v):", loop("move[1, 2](d)", "d.copy_to_host(v)  # pageable_copy", rarely="print(v)")),
        "may need v",
    ),
    "a reduction of the caller's buffer": (
        "numba",
        "Reduce",
        within("def run(d, v):", loop("d.copy_to_host(v)  # pageable_copy", "error = v.max()")),
        "needs the array",
    ),
    "a reduction of a buffer whose view is saved": (
        "numba",
        "Reduce",
        "v = np.zeros(4)\nimage = v.reshape(2, 2)\n"
        + loop("d.copy_to_host(v)  # pageable_copy", "error = v.max()")
        + "save(image)",
        "needs the array",
    ),
    "a kernel's array that a method saves": (
        "numba",
        KEEP,
        within("def run(self):", "u = self.u\n" + loop(LAUNCHING, rarely="self.save()")),
        "may read u",
    ),
    "a kernel's array that a dict holds": (
        "numba",
        KEEP,
        "u = np.ones(2)\nstate = {'u': u}\n" + loop(LAUNCHING, rarely="np.savez('state', **state)"),
        "may read u",
    ),
    "a kernel's array that a callback may read": (
        "numba",
        KEEP,
        within("def run(u, callback):", loop(LAUNCHING, rarely="callback(number)")),
        "may read u",
    ),
    "a kernel's array that a table's function is given": (
        "numba",
        KEEP,
        loop(LAUNCHING, rarely="savers[kind](u)"),
        "may change u",
    ),
    "a kernel's array that a table of callbacks may read": (
        "numba",
        KEEP,
        within("def run(u, callbacks):", loop(LAUNCHING, rarely="callbacks[0](number)")),
        "may read u",
    ),
    "a download of what a rare forall changes under another name": (
        "numba",
        DOWNLOAD,
        loop("move[1, 2](d)", "host = d.copy_to_host()  # pageable_copy", rarely="print(host); move.forall(2)(all[0])"),
        "may change d",
    ),
    "a kernel's array that NumPy changes": (
        "numba",
        KEEP,
        loop(LAUNCHING, rarely="np.putmask(u, u > 9, 0)"),
        "may change u",
    ),
    "an upload of an attribute that a method changes": (
        "numba",
        ONCE,
        "def cool(self):\n    self.rates[:] = 0\n"
        + within("def run(self):", "u = self.rates\n" + loop("use(cuda.to_device(u))  # pageable_copy")),
        "may change rates",
    ),
    "an upload that clears a flag for a helper's kernel": (
        "numba",
        ONCE,
        "def look(found):\n    search[1, 2](found)\n" + loop("flag = cuda.to_device(u)  # pageable_copy", "look(flag)"),
        "changes or keeps flag",
    ),
    "an upload that clears a flag for forall": (
        "numba",
        ONCE,
        loop("flag = cuda.to_device(u)  # pageable_copy", "search.forall(2)(flag)"),
        "changes or keeps flag",
    ),
    "an upload that a kernel writes under another name": (
        "numba",
        ONCE,
        "@cuda.jit\ndef either(a, b):\n    out = a if late else b\n    out[0] = 1\n"
        + loop("flag = cuda.to_device(u)  # pageable_copy", "either[1, 2](flag, other)"),
        "changes or keeps flag",
    ),
    "an upload that would come before its GPU is chosen": (
        "cupy",
        ONCE,
        "def draw():\n    use(cp.asarray([1, 2]))  # pageable_copy\ncp.cuda.Device(options.gpu).use()\n"
        + loop("draw()"),
        "chooses a GPU",
    ),
}
FILES = {
    "buffers": "import cupyx\nbatch = cupyx.empty_pinned(4)\n",
    "watches": "import time\nclass Watch:\n    def lap(self):\n        print(time.time())\n",
    "walls": "def reflect(a):\n    if late:\n        a[0] = 0\n    return a\n",
}
TIMER = """\
class Timer:
    def __init__(self, clock=None):
        self.clock = clock
    def __enter__(self):
        self.start = time.time()
    def __exit__(self, *_):
        print(time.time() - self.start)
class Lap:
    def __call__(self):
        print(time.time())
class Short(Lap):
    pass
"""
HIDDEN_CLOCKS = {
    "under another name": ("now = time.perf_counter\n", "print(now())"),
    "in a lambda": ("now = lambda: time.time() - 5\n", "print(now())"),
    "in an attribute": ("now = time.monotonic\nmeter.clock = now\n", "print(meter.clock())"),
    "that is handed on": ("meter = Meter(time.time)\n", "meter.lap()"),
    "in a block": (TIMER, "with Timer(): save(u)"),
    "in a block of a given object": (TIMER, "with timers['save']: save(u)"),
    "in an object that is called": (TIMER + "lap = Short()\n", "lap()"),
    "in a function under another name": (REPORT + "log = report\n", "log()"),
}
for name, (before, rarely) in HIDDEN_CLOCKS.items():
    REFUSED[f"a wait for a rare clock {name}"] = ("cupy", WAIT, before + loop(WAITING, rarely=rarely), "reads a clock")
REFUSED["an expression whose call changes an array in another file"] = (
    "cupy",
    "Fuse",
    "import walls\n" + loop("u = u * 2 + walls.reflect(u)  # unfused_elementwise"),
    "not offered",
)


@pytest.mark.parametrize(("library", "titles", "body", "reason"), REFUSED.values(), ids=REFUSED)
def test_refused(tmp_path, library, titles, body, reason):
    with pytest.raises(StopIteration) if reason == "not offered" else pytest.raises(Refusal, match=reason):
        edited(tmp_path, library, titles, body, **FILES)


MADE = {
    "a wait goes with its condition": ("cupy", WAIT, loop("move(u)", f"if on_gpu:\n    {WAITING}"), r"move\(u\)\n$"),
    "a wait moves to a clock of another name after the loop": (
        "cupy",
        WAIT,
        "now = time.perf_counter\nstart = now()\n" + loop("move(u, start)", WAITING) + "print(now() - start)",
        r"\ncp\.cuda\.Device\(\)\.synchronize\(\).*\nprint",
    ),
    "a wait in a program that notes its date": (
        "cupy",
        WAIT,
        "import datetime\nprint(datetime.datetime.now(datetime.UTC))\n" + loop("move(u)", WAITING),
        r"move\(u\)\ncp\.cuda",
    ),
    "a wait and then its readback": ("cupy", f"{WAIT}, {READ}", loop(WAITING, SUMMING), r"u\.sum\(\)\.astype"),
    "a readback beside a pinning loader and a clock": (
        "torch",
        READ,
        "import torch\nloader = DataLoader(data, pin_memory=True)\ntotal = 0.0\n"
        + loop(
            "x = x.to('cuda' if on_gpu else 'cpu', non_blocking=True)",
            "total += model(x).item()  # readback_in_loop",
            rarely="print(total, time.time())",
        ),
        r"total \+= model\(x\)\.detach",
    ),
    "a timer around the loop": (
        "cupy",
        WAIT,
        "import watches\nwatch = watches.Watch()\n" + loop("move(u)", WAITING) + "watch.lap()",
        r"\ncp.cuda.Device\(\).synchronize\(\)  # once",
    ),
    "a fused expression that touches a keyword": (
        "cupy",
        "Fuse",
        "def f(u):\n    print(u)\n    return(u * 2 + v)  # unfused_elementwise\n" + loop("f(u)"),
        r"return ?\(?result_of_f\(u, v\)",
    ),
    "a kernel's array that only the caller reads": (
        "numba",
        KEEP,
        within("def run(u, frames):", loop(LAUNCHING, rarely="print(u.max(), number)")),
        r"move\[1, 2\]\(u_on_gpu\)",
    ),
    "a launch by forall": ("numba", KEEP, loop("move.forall(2)(u)  # pageable_copy"), r"forall\(2\)\(u_on_gpu\)"),
    "a launch whose shape is one variable": (
        "numba",
        KEEP,
        loop("move[shape](u)  # pageable_copy"),
        r"move\[shape\]\(u_on_gpu\)",
    ),
    "a launch before a rare report's clock": ("numba", KEEP, REPORT + loop(LAUNCHING, rarely="report()"), STILL_WAITS),
    "a timed launch that only reads": ("numba", KEEP, ADD + loop(ADDING, "print(time.time())"), STILL_WAITS),
    "a function's launch before a rare clock": (
        "numba",
        KEEP,
        ADD + within("def advance():", ADDING + "\n") + loop("advance()", rarely="print(time.time())"),
        STILL_WAITS,
    ),
    "a timer around launches that only read": (
        "numba",
        KEEP,
        ADD + loop(ADDING) + "print(time.time())",
        r"pageable_copy\ncuda\.synchronize\(\)",
    ),
    "a timer around launches that may return": (
        "numba",
        KEEP,
        ADD + within("def solve():", loop(ADDING, rarely="return")) + "solve()\nprint(time.time())",
        r"u_on_gpu.*\n        cuda\.synchronize\(\)",
    ),
    "a timer after the copy back": (
        "numba",
        KEEP,
        loop(LAUNCHING) + "print(time.time())",
        r"pageable_copy\nu_on_gpu\.copy_to_host\(u\)\nprint",
    ),
    "a launch whose result the host reads in managed memory": (
        "numba",
        KEEP,
        ADD + "totals = cuda.managed_array(2)\n" + loop(ADDING, rarely="print(totals[0])"),
        STILL_WAITS,
    ),
}


@pytest.mark.parametrize(("library", "titles", "body", "written"), MADE.values(), ids=MADE)
def test_made(tmp_path, library, titles, body, written):
    assert re.search(written, edited(tmp_path, library, titles, body, **FILES))
