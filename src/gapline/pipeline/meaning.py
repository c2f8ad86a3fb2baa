"""What a source file says, apart from its comments and its layout."""

import ast
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_LARGEST_BYTES = 1 << 20  # a larger file is data or generated, and would take seconds to lex
_FREE_FORM = ("C", "C++", "CUDA", "Rust", "Java")  # the lexers of languages in which no white space counts
_LEXED_AS = {".inl": ".cpp", ".inc": ".cpp", ".cl": ".c", ".h": ".cpp"}


def fingerprint(path: Path) -> str | None:
    """A hash that comments and layout do not change. None for a file in no known language, or with a syntax error."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        if path.stat().st_size <= _LARGEST_BYTES:
            words = map(_described, _walk(_tree(path))) if path.suffix == ".py" else _tokens(path)
            return hashlib.sha256(ascii(list(words)).encode()).hexdigest()[:16]
    return None


def node_lines(script: Path) -> list[int]:
    """The line of each node of its syntax. Scripts with one fingerprint have the same nodes, so lines can be mapped."""
    return [node.lineno for node in _walk(_tree(script)) if isinstance(node, ast.stmt | ast.expr)]


def docstrings(script: Path) -> list[tuple[str, str]]:
    """Each function's, by its name, and the script's own under no name."""
    try:
        tree = ast.parse(script.read_bytes())
    except (SyntaxError, ValueError):
        return []  # running it will say what is wrong
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Module | ast.FunctionDef)]
    return [(getattr(node, "name", ""), ast.get_docstring(node) or "") for node in nodes]


def _tree(script: Path) -> ast.Module:
    return ast.parse(script.read_bytes())


def _walk(value: Any) -> Iterator[Any]:
    """Nodes, the names of their fields, and their values. Unlike `ast.dump`, it is the same in every version of Python,
    whose new fields are empty in old code."""
    if isinstance(value, list):
        for item in value:
            yield from () if _is_docstring(item) else _walk(item)
        yield ...
    elif isinstance(value, ast.AST):
        yield value
        for name, field in ast.iter_fields(value):
            if field not in (None, []) and name != "kind":  # the u of u""
                yield name
                yield from _walk(field)
    else:
        yield value


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _described(value: Any) -> Any:
    return type(value).__name__ if isinstance(value, ast.AST) else value


def _tokens(path: Path) -> Iterator[str]:
    """Raises ValueError if Pygments knows no such language."""
    from pygments.lexers import get_lexer_for_filename, guess_lexer
    from pygments.token import Comment, Text

    text, name = path.read_text("utf-8"), path.stem + _LEXED_AS.get(path.suffix, path.suffix)
    shebang = text.partition("\n")[0] if text.startswith("#!") else ""
    lexer = guess_lexer(shebang) if shebang else get_lexer_for_filename(name)
    yield shebang  # some lexers take it for a comment
    uncommented = "".join(
        " " + "\n" * token.endswith("\n") if kind in (Comment, Comment.Single, Comment.Multiline) else token
        for kind, token in lexer.get_tokens(text)
    )
    space, is_first = "", True
    for kind, token in lexer.get_tokens(uncommented):
        if kind in Text and not token.strip():
            space += token
            continue
        if space and not is_first and lexer.name not in _FREE_FORM:
            yield "\n" + space.rpartition("\n")[2] if "\n" in space else " "  # lines and their indents count
        yield token.strip(" ") if kind is Comment.Preproc else token
        space, is_first = "", kind is Comment.Hashbang
