"""Tests share code only through `support`, so a test file can go in any folder."""

import ast
from collections import Counter

from support import ROOT

TESTS = ROOT / "tests"
NOT_PARTS = {"bench", "real", "samples", "support"}


def files_in(folder):
    """All but what Python, an editor or a file manager leaves there."""
    return [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and "__pycache__" not in path.parts
        and not path.name.startswith(".")
    ]


def imported_names(path):
    """Each part of each dotted name that a file imports."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module or "").split(".")
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                yield from alias.name.split(".")


def test_no_module_imports_a_test():
    wrong = [
        (str(path.relative_to(TESTS)), name)
        for path in TESTS.rglob("*.py")
        for name in imported_names(path)
        if name.startswith("test_") or name == "conftest"
    ]
    assert wrong == []


def test_the_folders_of_the_parts_hold_only_tests():
    parts = [path for path in TESTS.glob("[!._]*") if path.is_dir()]
    held = [
        path for part in parts if part.name not in NOT_PARTS for path in files_in(part)
    ]
    assert held and [path for path in held if not path.match("test_*.py")] == []


def test_no_two_test_files_share_a_name():
    names = Counter(path.name for path in TESTS.rglob("test_*.py"))
    assert [name for name, count in names.items() if count > 1] == []
