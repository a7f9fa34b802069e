"""Digests of Python code that ignore its comments, docstrings and layout."""

import ast
import functools
import hashlib
import warnings
from pathlib import Path
from typing import Any

from bioacoustic.storage import digest


class Sources:
    """Python files as they are now. They are read at once, and parsed only when a digest is asked for."""

    def __init__(self, *places: Path) -> None:
        """Each place is a file, or a folder whose Python files are taken."""
        self._contents = {
            file: file.read_bytes()
            for place in places
            for file in (sorted(place.rglob("*.py")) if place.is_dir() else [place])
        }

    def code_digest(self, *folders: Path) -> str:
        """A digest of the code in all the files, or in those under these folders."""
        return digest(
            [
                _syntax_digest(content)
                for file, content in self._contents.items()
                if not folders or any(map(file.is_relative_to, folders))
            ]
        )

    def bytes_digest(self) -> str:
        """A digest of the files byte for byte, which is what older saved models hold."""
        return digest([_sha256(content) for content in self._contents.values()])


@functools.cache
def _syntax_digest(source: bytes) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _sha256(ascii(_plain(ast.parse(source))).encode())
    except (RecursionError, SyntaxError, ValueError):  # A package may hold a file that it never imports.
        return _sha256(source)


def _plain(node: Any) -> Any:
    """A syntax tree as lists. Empty fields are left out, because each Python version adds some."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, getattr(node, name, None)) for name in node._fields]
    return [
        type(node).__name__,
        *[(name, _plain(value)) for name, value in fields if value not in (None, [])],
    ]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
