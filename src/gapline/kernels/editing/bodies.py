"""A kernel's body as a tree of statements, alike for Python and for CUDA C++, so that each edit is written once."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

from gapline.edits.model import Refusal
from gapline.kernels.editing.files import Draft, EditedFile
from gapline.store.kernels import Kernel

_NOT_CODE = {
    True: r"#[^\n]*|\"\"\".*?\"\"\"",
    False: r"//[^\n]*|/\*.*?\*/|(?m:^[ \t]*#[^\n]*)",
}  # by whether it is Python
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(eq=False)
class Statement:
    kind: Literal["plain", "loop", "branch", "block"]
    start: int
    end: int
    head: str = ""  # a loop's first line, or a branch's condition
    children: list["Statement"] = field(default_factory=list)

    def walk(self, path: tuple["Statement", ...] = ()) -> Iterator[tuple["Statement", ...]]:
        """The way down to each statement, from this one."""
        yield (*path, self)
        for child in self.children:
            yield from child.walk((*path, self))


@dataclass
class Body:
    file: EditedFile
    code: str  # the whole file, with blanks for the comments of this function
    start: int  # of its signature
    root: Statement
    function: ast.FunctionDef | None = None  # if it is in Python
    doubles_braces: bool = False  # as in a string that is a template
    new_names: list[str] = field(default_factory=list)

    def text(self, statement: Statement) -> str:
        return self.code[statement.start : statement.end]

    @property
    def signature(self) -> str:
        return self.code[self.start : self.root.start]

    def find(self, pattern: str, within: Statement | None = None) -> list[re.Match[str]]:
        within = within or self.root
        return list(re.compile(pattern).finditer(self.code, within.start, within.end))

    def ways_to(self, line: int) -> list[tuple[Statement, ...]]:
        """To the plain statements on a line."""
        ways = (way for way in self.root.walk() if way[-1].kind == "plain")
        return [way for way in ways if self.file.line_at(way[-1].start) <= line <= self.file.line_at(way[-1].end)]

    def new_name(self, wanted: str) -> str:
        taken = {*self.new_names, *re.findall(r"\w+", self.code[self.start : self.root.end])}
        names = (wanted + (f"_{number}" if number > 1 else "") for number in count(1))
        self.new_names.append(next(name for name in names if name not in taken))
        return self.new_names[-1]

    def element_type(self, array: str) -> str:
        """Of a parameter of C++. Empty if that is not plain."""
        found = re.search(rf"[(,]\s*([\w ]+?)\s*\*\s*(?:(?:const|__restrict__)\s+)*{array}\s*[,)]", self.signature)
        return found[1] if found and "volatile" not in found[1] else ""

    def lines(self, lines: Sequence[str], at: int) -> str:
        """New lines, as deep as the line at an offset. A tab stands for one step further in."""
        indent, step = self.file.indent_at(at), self.file.indent_at(self.root.children[0].start)
        step = step.removeprefix(self.file.indent_at(self.start)) or "    "
        text = f"\n{indent}".join(line.replace("\t", step) for line in lines)
        return self.braced(text)

    def braced(self, text: str) -> str:
        """In a template, only a brace that stands by itself is one of ours."""
        return re.sub(r"(?<!\S)([{}])(?!\S)", r"\1\1", text) if self.doubles_braces else text

    def comment(self, why: str) -> str:
        return f"# {why}" if self.function else f"// {why}"

    def put_before(self, statement: Statement, lines: Sequence[str]) -> None:
        self._require_own_line(statement)
        self.file.insert(statement.start, self.lines([*lines, ""], statement.start))

    def put_instead(self, statement: Statement, lines: Sequence[str]) -> None:
        if len(lines) > 1:
            self._require_own_line(statement)
        self.file.replace(statement.start, statement.end, self.lines(lines, statement.start))

    def put_after(self, statement: Statement, lines: Sequence[str]) -> None:
        self._require_own_line(statement)
        end = self.file.end_of_line(statement.end)
        at = statement.end if self.code[statement.end : end].strip() else end
        self.file.insert(at, self.lines(["", *lines], statement.start))

    def begins_a_line(self, statement: Statement) -> bool:
        return not self.code[self.file.start_of_line(self.file.line_at(statement.start)) : statement.start].strip()

    def explain(self, statement: Statement, why: str) -> None:
        if self.begins_a_line(statement):
            self.put_before(statement, [self.comment(why)])

    def _require_own_line(self, statement: Statement) -> None:
        """C++ may break anywhere, unless it is in a string of one line."""
        has_lines = any(self.begins_a_line(way[-1]) for way in self.root.walk()) and not self.function
        if not (has_lines or self.begins_a_line(statement)):
            raise Refusal("its statements do not each begin a line")


def closing(code: str, at: int) -> int:
    """The offset past the bracket that closes the one at `at`."""
    depth = 0
    for found in re.compile(f"[{re.escape(code[at] + _CLOSERS[code[at]])}]").finditer(code, at):
        depth += 1 if found[0] == code[at] else -1
        if not depth:
            return found.end()
    raise Refusal("its brackets do not close")


def split_arguments(code: str, at: int) -> list[str]:
    """Those of the call whose bracket is at `at`."""
    found: list[str] = []
    end, start = closing(code, at) - 1, at + 1
    at = start
    while at < end:
        if code[at] == ",":
            found, start = [*found, code[start:at].strip()], at + 1
        at = closing(code, at) if code[at] in _CLOSERS else at + 1
    return [*found, code[start:end].strip()]


def body_at(draft: Draft, kernel: Kernel, location: str) -> Body:
    """Of the function that holds a line of the kernel, which may be one that it calls."""
    file, line = draft.at(location)
    return _python_body(file, line) if kernel.language in ("numba", "triton") else _cpp_body(file, line, kernel)


def _blanked(text: str, start: int, end: int, *, python: bool) -> str:
    part = re.sub(_NOT_CODE[python], lambda found: re.sub(r"[^\r\n]", " ", found[0]), text[start:end], flags=re.DOTALL)
    return text[:start] + part + text[end:]


def _python_body(file: EditedFile, line: int) -> Body:
    def statement(node: ast.stmt) -> Statement:
        inner = [statement(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
        if isinstance(node, ast.If):
            return Statement("branch", *file.span(node), file.source(node.test), inner)
        head = file.text[file.span(node)[0] : inner[0].start] if inner else ""
        return Statement("loop" if isinstance(node, ast.For | ast.While) else "plain", *file.span(node), head, inner)

    functions = (node for node in ast.walk(file.tree) if isinstance(node, ast.FunctionDef))
    holding = [node for node in functions if node.lineno <= line <= (node.end_lineno or 0)]
    if not holding:
        raise Refusal("its function was not found")
    function = holding[-1]
    inner = list(map(statement, function.body[bool(ast.get_docstring(function)) :] or function.body))
    start, end = file.span(function)
    code = _blanked(file.text, start, file.end_of_line(end), python=True)
    return Body(file, code, start, Statement("block", inner[0].start, end, "", inner), function)


def _cpp_body(file: EditedFile, line: int, kernel: Kernel) -> Body:
    """In a Python file, it is in the string that holds the line. That of an ElementwiseKernel is a body by itself."""
    start, end = 0, len(file.text)
    if file.path.endswith(".py"):
        strings = (node for node in ast.walk(file.tree) if isinstance(node, ast.JoinedStr | ast.Constant))
        spans = [file.span(node) for node in strings if node.lineno <= line <= (node.end_lineno or 0)]
        start, end = max(
            spans,
            key=lambda span: (bool(re.search("[=;]", file.text[slice(*span)])), span[1] - span[0]),
            default=(0, 0),
        )
        quote = re.match(r"[a-zA-Z]*(\"\"\"|'''|\"|')", file.text[start:end])
        if not quote:
            raise Refusal("its source is not a string of this file")
        start, end = start + quote.end(), end - len(quote[1])
    code = _blanked(file.text, start, end, python=False)
    at = boundary = start
    while found := re.compile(r"[;{]").search(code, at, end):
        at = closing(code, found.start()) if found[0] == "{" else found.end()
        head = code[boundary : found.start()]
        if re.search(r"(?:namespace\s*\w*|extern\s*\\?\"C\\?\")\s*$", head) and found[0] == "{":
            at = found.end()
        elif re.search(r"__(?:global|device)__|\)\s*$", head) and found[0] == "{" and line <= file.line_at(at - 1):
            if kernel.language == "elementwise" and "__device__" not in head:
                break
            root, _ = _cpp_statement(code, found.start())
            doubled = code.startswith("{{", found.start())
            first = boundary + len(head) - len(head.lstrip())
            return Body(file, code, first, root.children[0] if doubled else root, doubles_braces=doubled)
        boundary = at
    if kernel.language != "elementwise":
        raise Refusal("its function was not found")
    return Body(
        file, code, start, Statement("block", start, end, "", list(_cpp_statements(code[:end] + ";", start, end)))
    )


def _cpp_statements(code: str, at: int, end: int) -> Iterator[Statement]:
    while code[at:end].strip():
        statement, at = _cpp_statement(code, at)
        yield statement


def _cpp_statement(code: str, at: int) -> tuple[Statement, int]:
    start = at = len(code) - len(code[at:].lstrip())
    if code.startswith("{", at):
        end = closing(code, at)
        return Statement("block", start, end, "", list(_cpp_statements(code, at + 1, end - 1))), end
    if found := re.compile(r"(for|while|if|switch)\s*(?:constexpr\s*)?\(|do\b").match(code, at):
        at = closing(code, found.end() - 1) if found[1] else found.end()
        head, (first, at) = code[found.end() : at - 1], _cpp_statement(code, at)
        children = [first]
        if more := re.compile(r"\s*else\b" if found[1] == "if" else r"(?!)" if found[1] else r"(?=\s*while)").match(
            code, at
        ):
            second, at = _cpp_statement(code, more.end())
            children.append(second)
        return Statement("branch" if found[1] in ("if", "switch") else "loop", start, at, head, children), at
    while at < len(code) and code[at] != ";":
        at = closing(code, at) if code[at] in _CLOSERS else at + 1
    return Statement("plain", start, at + 1), at + 1
