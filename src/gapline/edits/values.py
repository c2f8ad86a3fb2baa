"""What a variable, an attribute or an item holds at one place in the source."""

import ast
import re
from contextlib import suppress
from typing import Any

import libcst as cst

from gapline.edits.evidence import FunctionFacts, Held
from gapline.edits.project import holders_of
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import PythonFile, key_of, root_name

_IS_A_SIZE = re.compile(r"shape|size|ndim")


def held_by(editing: Editing, node: cst.CSTNode) -> Held:
    """There, where `editing.held` tells what it held last."""
    file, root, observed = editing.file, root_name(node), editing.evidence.observed
    if not root:
        return Held("", False)
    if isinstance(owner := file.owner(root), cst.Lambda):
        line = editing.sources.originally(SourceLine(file.path, file.line(owner)))
        return observed.functions.get(str(line), FunctionFacts()).variables.get(file.code(node), Held("", False))
    if isinstance(owner, cst.BaseComp) or not file.is_variable(root):
        return editing.held(node)
    seen = observed.values.get(str(editing.sources.originally(SourceLine(file.path, file.line(node)))), {})
    return seen.get(spelled(file, node) + " =" * file.is_stored_to(node)) or editing.held(node)


def spelled(file: PythonFile, node: cst.CSTNode) -> str:
    """Alike for `state["rate"]` and `state['rate']`."""
    with suppress(SyntaxError):
        return node.value if isinstance(node, cst.Name) else ast.unparse(ast.parse(f"({file.code(node)})"))
    return file.code(node)


def is_a_path(editing: Editing, node: Any) -> bool:
    """As `self.state["rate"]` is. An array's item is computed, and is none."""
    if key_of(node) is not None:
        return held_by(editing, node.value).kind == "collection" and is_a_path(editing, node.value)
    return isinstance(node, cst.Name) or (isinstance(node, cst.Attribute) and is_a_path(editing, node.value))


def is_a_part(part: str, whole: str) -> bool:
    return part.startswith((f"{whole}.", f"{whole}["))


def assigned_items(file: PythonFile, path: cst.CSTNode) -> list[cst.Subscript]:
    """Anywhere in its file."""
    paths = map(file.whole_path, file.mentions(root)) if (root := root_name(path)) else ()
    items = (each for each in paths if isinstance(each, cst.Subscript) and file.is_stored_to(each))
    return [each for each in items if is_a_part(spelled(file, each), spelled(file, path))]


def ends_alike(one: cst.CSTNode, other: cst.CSTNode) -> bool:
    """As `online.weights` and `target.weights` do, which are one after `target = online`."""
    if isinstance(one, cst.Attribute) and isinstance(other, cst.Attribute):
        return one.attr.value == other.attr.value
    return key_of(one) is not None and key_of(one) == key_of(other)


def may_lead_to(editing: Editing, read: cst.CSTNode, item: cst.Subscript) -> bool:
    """By another way than the item's own path. It goes by names."""
    file, root, holder = editing.file, root_name(read), root_name(item)
    if not (root and holder) or (read is root and held_by(editing, read).kind == "jax"):
        return False
    if root.value == holder.value:
        return not is_a_path(editing, read)
    shared = [*file.aliases(holder), *holders_of(editing, holder)]
    return any(each.value == root.value for each in shared)


def measured_by(file: PythonFile, node: cst.CSTNode) -> cst.CSTNode | None:
    """`x` of `len(x)`, `x.shape` and `x.size(0)`."""
    if isinstance(node, cst.Call):
        return node.args[0].value if file.dotted(node) == "len" and node.args else measured_by(file, node.func)
    return node.value if isinstance(node, cst.Attribute) and _IS_A_SIZE.fullmatch(node.attr.value) else None
