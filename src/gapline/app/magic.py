"""`%%gapline`, which profiles a notebook's cell in the running kernel, and `%gapline_kernel`."""

import ast
import json
import linecache
import re
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, output_can_be_silenced
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

from gapline.base.errors import GaplineError
from gapline.capture import in_process, nsys
from gapline.capture.probe import sources
from gapline.capture.recorders import UNDER_NSYS, NoRecorder
from gapline.capture.window import Window
from trace_tables.scratch import private_folder

_KERNEL_NAME, _KERNEL_TITLE = "gapline-nsys", "Python under nsys"
_START_A_KERNEL = (
    "The cell was not run. A running kernel can be recorded only if PyTorch with CUDA is installed, or JAX has been "
    f'imported. For any other library, run %gapline_kernel once, change this notebook\'s kernel to "{_KERNEL_TITLE}", '
    "and run its cells again."
)


def register(shell: Any) -> None:
    shell.register_magics(GaplineMagics)


@magics_class
class GaplineMagics(Magics):
    shell: Any

    @magic_arguments()
    @argument("--steps", type=int, default=in_process.STEPS, help="How many steps of a long loop to trace.")
    @argument("--step-line", type=int, metavar="LINE", help="A line of this cell in the loop that is the step.")
    @argument("--out", metavar="FOLDER", help="Also write the report's files there.")
    @output_can_be_silenced
    @cell_magic
    def gapline(self, line: str, cell: str) -> object:
        """Runs the cell once, and shows where the GPU was idle, at which lines, and what each fix would save."""
        options = parse_argstring(self.gapline, line)
        name = self.shell.compile.cache(source := self._as_python(line, cell), self.shell.displayhook.prompt_count)
        run, cells = self._compiled(source, name), self._cells(name)
        step_line = options.step_line and f"{cells[name]}:{options.step_line}"
        out = options.out and Path(options.out.strip("'\"")).expanduser().absolute()
        sources.ALIASES.clear()
        sources.ALIASES.update(cells)
        with private_folder() as scratch:
            try:
                Window(steps=options.steps, step_line=step_line)
                return _profiled(run, scratch, options.steps, step_line, out)
            except NoRecorder:
                raise UsageError(_START_A_KERNEL) from None
            except GaplineError as error:
                raise UsageError(str(error)) from None

    @line_magic
    def gapline_kernel(self, line: str) -> None:
        """Adds a Jupyter kernel that runs this Python under nsys, in which %%gapline can record any library."""
        from jupyter_client.kernelspec import KernelSpecManager

        try:
            nsys.program()
        except GaplineError as error:
            raise UsageError(str(error)) from None
        specification = {
            "argv": [*UNDER_NSYS, sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
            "display_name": _KERNEL_TITLE,
            "language": "python",
            "env": {"GAPLINE_NSYS": str(nsys.program())},  # Jupyter's PATH may be another
        }
        with private_folder() as scratch:
            (scratch / "kernel").mkdir()
            (scratch / "kernel/kernel.json").write_text(json.dumps(specification, indent=1))
            KernelSpecManager().install_kernel_spec(str(scratch / "kernel"), _KERNEL_NAME, user=True)
        print(f'Added the kernel "{_KERNEL_TITLE}". Reload the page, and choose it for this notebook.')

    def _as_python(self, line: str, cell: str) -> str:
        """The magic's own line stays, as a comment, so that lines have the numbers that the editor shows."""
        blank = cell.removesuffix(cell.lstrip()).count("\n")  # IPython drops these lines
        return f"# %%gapline {line}".rstrip() + "\n" * (1 + blank) + self.shell.transform_cell(cell)

    def _compiled(self, source: str, name: str) -> Callable[[], object]:
        """As IPython runs a cell: in the user's namespace, and with the last expression as its value."""
        tree = self.shell.transform_ast(self.shell.compile.ast_parse(source, name))
        last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
        value = ast.fix_missing_locations(ast.Expression(last))
        codes = self.shell.compile(tree, name, "exec"), self.shell.compile(value, name, "eval")
        return lambda: [eval(code, self.shell.user_global_ns, self.shell.user_ns) for code in codes][-1]

    def _cells(self, current: str) -> dict[str, str]:
        """A file's name for the code of each cell so far. A cell with this magic has two, and the later is its body."""
        names = {}
        for name in [*linecache.cache, current]:
            if label := self.shell.compile.format_code_name(name):
                names[f"cell-{re.sub(r'[^0-9]', '', label[1])}.py"] = name
        return {name: file for file, name in names.items()}


def _profiled(run: Callable[[], object], scratch: Path, steps: int, step_line: str | None, out: Path | None) -> object:
    root, recorded = Path.cwd(), None
    say = partial(print, "gapline:", end=" The report follows when the cell ends, or is interrupted.\n")
    try:
        with in_process.recording(scratch, root, steps, step_line, say) as recorded:
            value = run()
    except KeyboardInterrupt:
        if recorded and recorded.trace:
            _show(recorded, root, scratch, out)
        raise
    _show(recorded, root, scratch, out)
    return value


def _show(recorded: in_process.Recorded, root: Path, scratch: Path, out: Path | None) -> None:
    from gapline.app.notebook import CellReport  # only now, as pandas takes a while to load
    from gapline.tables import read
    from gapline.trace.source_lines import marked_lines

    assert recorded.trace
    trace, source = read(recorded.trace), scratch / "source"
    cells = {file: "".join(linecache.getlines(name)) for name, file in sources.ALIASES.items()}
    for file in {file for file, _ in marked_lines(trace)}:
        (source / file).parent.mkdir(parents=True, exist_ok=True)
        if file in cells:
            (source / file).write_text(cells[file], "utf-8")
        elif (root / file).is_file():
            shutil.copyfile(root / file, source / file)
    display(CellReport.of(trace, source, out or scratch / "report", [*cells][-1], _why_partial(recorded)))


def _why_partial(recorded: in_process.Recorded) -> str:
    if recorded.gave_way:
        return f"The cell starts {recorded.profiler} itself, so this report is only on what ran before that."
    if recorded.first_s is None:
        return ""
    return (
        f"This is only the cell's first {recorded.first_s:.0f} s. No loop ran on for long enough after that to be "
        "measured by steps. If that time was set-up, put the loop in a cell of its own, or let it run for longer."
    )
