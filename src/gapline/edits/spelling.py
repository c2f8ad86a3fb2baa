"""How a library writes the things that edits move. With that, one edit serves every library."""

from dataclasses import dataclass

import libcst as cst

from gapline.edits.syntax import PythonFile, keyword, method_call, method_name

REDUCING_METHODS = ("sum", "mean", "max", "min", "norm", "std", "var")


@dataclass(frozen=True)
class Spelling:
    """A name with a dot in front is a method's. In a template, `{0}` is the array."""

    library: str
    arrays: str  # the module whose functions are NumPy's, on the GPU
    array_type: str  # with its package
    downloads: frozenset[str]
    uploads: frozenset[str]
    allocations: frozenset[str] = frozenset()
    waits: frozenset[str] = frozenset()
    in_numpy: str = "{0}.get()"  # where NUMPY is that module
    detached: str = "{0}"  # a value that keeps nothing else alive
    copied: str = "{0}"  # and that later work cannot change
    summed: str = "{0}"  # and one to add up as Python adds floats
    lacks_float64: str = ""  # a pattern for a device that the program may choose, on which that would raise
    summed_narrowly: str = "{0}"  # where it may
    sums_in_float32: bool = False  # whatever is asked for

    def kept(self, array: cst.BaseExpression) -> str:
        """The template for a value that is read later. One that has just been computed is nobody else's."""
        is_new = isinstance(array, cst.BinaryOperation) or method_name(array) in REDUCING_METHODS
        return self.detached if is_new else self.copied

    def name_of(self, file: PythonFile, call: cst.CSTNode) -> str:
        if not isinstance(call, cst.Call):
            return ""
        return file.dotted(call) or (f".{method.name}" if (method := method_call(call)) else "")

    def read_back(self, file: PythonFile, node: cst.CSTNode) -> cst.BaseExpression | None:
        """`x` of `x.item()` or `float(x)`."""
        name = self.name_of(file, node)
        if isinstance(node, cst.Call) and name in ("float", "int") and len(node.args) == 1:
            inner = node.args[0].value
            return self.read_back(file, inner) or self.downloaded(file, inner) or inner
        if name == ".item" and (method := method_call(node)) and not getattr(node, "args", ()):
            return self.downloaded(file, method.receiver) or method.receiver
        return None

    def downloaded(self, file: PythonFile, node: cst.CSTNode) -> cst.BaseExpression | None:
        """`x` of `x.get()`, `cupy.asnumpy(x)` or `x.cpu().numpy()`."""
        name, method = self.name_of(file, node), method_call(node)
        if name == ".numpy" and method:
            return self.downloaded(file, method.receiver)
        if not isinstance(node, cst.Call) or name not in self.downloads:
            return None
        if name.startswith(".") and method:
            return None if node.args else method.receiver
        return node.args[0].value if len(node.args) == 1 else None

    def is_upload(self, file: PythonFile, node: cst.CSTNode) -> bool:
        name = self.name_of(file, node)
        if not isinstance(node, cst.Call) or name not in self.uploads:
            return False
        if name.startswith(f"{self.library}.") and ".to" in self.uploads:  # PyTorch makes a tensor where it is told to
            return bool(keyword(node, "device"))
        return name != ".to" or not any(
            file.dotted(each.value).startswith("torch.") or "cpu" in file.code(each) for each in node.args[:1]
        )

    def is_uploaded(self, file: PythonFile, node: cst.CSTNode) -> bool:
        """Whether the node is what an upload takes."""
        parent = file.parent(node)
        return isinstance(parent, cst.Arg | cst.Attribute) and self.is_upload(file, file.parent(parent))
