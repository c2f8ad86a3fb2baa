"""Names for values that the program left without one."""

import libcst as cst

from gapline.edits.syntax import PythonFile, method_call

_MOST_WORDS = 3


def name_for(file: PythonFile, value: cst.CSTNode) -> str:
    """`weights` for `self.weights[k]`, `dot_a_b` for `np.dot(a, b.T)`, and `a_mask` for `a > 0`."""
    words = list(dict.fromkeys(_words(file, value)))[:_MOST_WORDS]
    if isinstance(value, cst.Comparison):
        return "_".join([*words[:1], "mask"])
    if isinstance(value, cst.BinaryOperation | cst.UnaryOperation):
        return "_".join([*words[: _MOST_WORDS - 1], "term"])
    return "_".join(words) or "value"


def _words(file: PythonFile, node: cst.CSTNode) -> list[str]:
    if isinstance(node, cst.Name):
        return [node.value] if file.is_variable(node) and node.value != "self" else []
    if isinstance(node, cst.Subscript) or (isinstance(node, cst.Attribute) and node.attr.value == "T"):
        return _words(file, node.value)
    if isinstance(node, cst.Attribute):
        return [node.attr.value]
    if (method := method_call(node)) and not file.dotted(node):
        return [*_words(file, method.receiver), *[method.name] * (method.name != "reshape")]
    return [word for child in node.children for word in _words(file, child)]
