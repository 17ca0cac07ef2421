"""The shape of memo.py: its map, its layers, and what each command loads."""

import ast
import json
import re
import shutil
import subprocess
import symtable
import sys

import pytest
from support import ROOT, Machine, install

import memo

SOURCE = (ROOT / "memo.py").read_text(encoding="utf-8")
SECTIONS = re.split(r"(?m)^# == (.+) ==$", SOURCE)
_, FIRST_PART, SECOND_PART, THIRD_PART = re.split(r"(?m)^# ==== Part .*$", SOURCE)
EVERYDAY = [
    ["wake"],
    ["note", "Use uv — it’s fast. The token is short-lived."],
    ["zoom", "0-15"],
    ["nap"],
    ["nap", "0-7", "x"],
    ["recall", "note 19"],
]


def test_the_map_in_the_docstring_matches_the_banners():
    assert re.findall(r"(?m)^    ([A-Z]\w+)  ", memo.__doc__) == SECTIONS[1::2]


def globals_used(table):
    symbols = [each for each in table.get_symbols() if each.is_referenced()]
    used = {symbol.get_name() for symbol in symbols if symbol.is_global()}
    return used.union(*map(globals_used, table.get_children()))


def without_types(code):
    """A type may name what comes later: a seam has to say what it passes on."""
    module = ast.parse(code)
    module.body = [
        node
        for node in module.body
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")
    ]
    for node in ast.walk(module):  # Python 3.9 counts the names in them as used
        for field in ("annotation", "returns"):
            if getattr(node, field, None):
                setattr(node, field, ast.Constant(None))
    return ast.unparse(module)


def test_each_section_uses_only_names_from_those_above_it():
    later = set()
    for name, code in reversed(list(zip(SECTIONS[1::2], SECTIONS[2::2]))):
        table = symtable.symtable(without_types(code), name, "exec")
        assert not globals_used(table) & later, name
        later |= {each.get_name() for each in table.get_symbols() if each.is_assigned()}


def test_no_name_is_defined_twice():
    names = []
    for node in ast.parse(SOURCE).body:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            names.append(node.name)
        elif isinstance(node, ast.Assign):
            names += map(ast.unparse, node.targets)
    assert sorted(name for name in names if names.count(name) > 1) == []


def strings_in(code):
    nodes = ast.walk(ast.parse(code))
    docstrings = set()
    for node in nodes:
        if isinstance(node, ast.Expr):
            docstrings.add(node.value)
        elif isinstance(node, ast.Constant) and node not in docstrings:
            yield str(node.value).lower()


def test_no_part_reaches_a_later_one_through_a_string():
    optional = [
        *memo.HOSTS,
        *memo.ADAPTERS,
        "provider",
        "host",
        "setup",
        "delegate",
        "mcp",
    ]
    pattern = r"(?:^|/)({})(?:$|[./])".format("|".join(optional))
    # "host" is also a keyword of ssh's configuration.
    code = re.sub(r"(?s)\ndef real_host\(.*?\n\n\n", "\n", FIRST_PART + SECOND_PART)
    # "folder" is also an attribute of a note, and `import` knows rule files by name.
    for text in set(strings_in(code)) - {"folder", "claude.md", "gemini.md"}:
        assert not re.search(pattern, text), text
    assert not {".words", ".trigrams", ".days"} & set(strings_in(FIRST_PART))


def cut_off(tmp_path, banner):
    """A machine whose memo ends before a part."""
    script = SOURCE.partition(banner)[0] + '\nif __name__ == "__main__":\n    main()\n'
    (tmp_path / "memo.py").write_text(script, "utf-8")
    home = tmp_path / "home"
    return Machine(home, install(home, MEMO_SOURCE=str(tmp_path)), init=False)


def use_the_first_part(m):
    for number in range(8):
        m("note", f"The walrus ate {number} clams")
    m("nap", "0-7", "Clams")
    m("note", "The walrus ate no clams", "--replaces", 0, "--pin")
    m("erase", 1, "--yes")
    assert "[pinned] The walrus ate no clams" in m("wake")
    assert "7 clams" in m("zoom", "0-7") and "7 clams" in m("recall", "ate [7]")
    assert m("recall", "oysters") == "No match.\n"
    assert m.files_holding("ate 1 clams") == []


def test_the_first_part_works_alone(tmp_path):
    m = cut_off(tmp_path, "\n# ==== Part two")
    use_the_first_part(m)
    assert "There is no command" in m.fails("search", "walrus")


def test_all_else_works_without_the_optional_part(tmp_path):
    m = cut_off(tmp_path, "\n# ==== Part three")
    use_the_first_part(m)
    m(
        "import",
        "-",
        stdin=json.dumps({"session": "s", "role": "user", "text": "Oysters"}),
    )
    assert "Oysters" in m("search", "oyster") and "Oysters" in m("export")
    assert "Oysters" in m("timeline") and "8 notes" in m("status")
    assert "no damage" in m("doctor")
    assert "There is no command" in m.fails("provider", "list")


@pytest.mark.parametrize(
    "env", [{}, {"CLAUDE_CODE_SESSION_ID": "s1"}, {"GEMINI_CLI": "1"}]
)
def test_everyday_commands_run_from_the_first_parts_bytecode_alone(tmp_path, env):
    m = Machine(tmp_path, install(tmp_path), init=False)
    m("setup", "gemini")
    m.fill(200)
    script, bytecode = tmp_path / ".memo/memo.py", tmp_path / ".memo/memo.bytecode"
    with open(bytecode, "r+b") as file:  # from here on, nothing else can be loaded
        size = int(file.readline().split()[0])
        file.seek(file.tell() + size)
        file.write(bytes(1000))
    shutil.copy2(script, tmp_path / "stamp")
    script.write_text("raise SystemExit('the script was read')")
    shutil.copystat(tmp_path / "stamp", script)
    for words in EVERYDAY:
        assert m(*words, env=env)
    assert m.shell(f"{m.launcher} search note").returncode


@pytest.mark.parametrize("words", EVERYDAY)
def test_everyday_commands_import_next_to_nothing(m, words):
    def modules(code, *arguments):
        line = [sys.executable, "-I", "-S", "-X", "importtime", "-c", code, *arguments]
        done = subprocess.run(
            line, capture_output=True, text=True, env=m.env, cwd=m.cwd
        )
        assert done.returncode == 0, done.stderr
        return set(re.findall(r"(?m)\| +([\w.]+)$", done.stderr))

    m.fill(200)
    loaded = modules(memo.START, m.launcher, *words) - modules("import os")
    assert loaded <= {"gc", "zlib", "fcntl"}


def test_the_script_is_python_3_9_and_exports_what_it_says():
    ast.parse(SOURCE, feature_version=(3, 9))
    assert all(getattr(memo, name).__doc__ for name in memo.__all__)


def test_no_private_module_is_imported():
    assert not re.findall(r"(?m)^\s*(?:from|import) _(?!_future__)", SOURCE)
