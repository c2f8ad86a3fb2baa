"""How a Numba kernel can write a number of one of its arrays' types."""

import ast

from gapline.edits.model import Refusal
from gapline.kernels.editing.files import EditedFile


def type_name(file: EditedFile, dtype: str) -> str:
    """As in `float32`. It is imported, if the file has no name for it yet."""
    imports = [node for node in file.tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    from_numba = [node for node in imports if isinstance(node, ast.ImportFrom) and node.module == "numba"]
    for name in (name for node in from_numba for name in node.names if name.name == dtype):
        return name.asname or dtype
    taken = any(isinstance(node, ast.Name) and node.id == dtype for node in ast.walk(file.tree))
    if from_numba and not taken:
        file.insert(file.span(from_numba[0].names[-1])[1], f", {dtype}")
        return dtype
    for name in (name for node in imports if isinstance(node, ast.Import) for name in node.names):
        if name.name in ("numba", "numpy"):
            return f"{name.asname or name.name}.{dtype}"
    raise Refusal(f"the file imports nothing that has {dtype}")
