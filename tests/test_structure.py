"""The shape of memo.py: its map, its layers, and what each command loads."""

import ast
import io
import json
import re
import shutil
import subprocess
import symtable
import sys
import tokenize

import pytest
from support import ROOT, Machine, install

import memo

SOURCE = (ROOT / "memo.py").read_text(encoding="utf-8")
SECTIONS = re.split(r"(?m)^# == (.+) ==$", SOURCE)
_, *PARTS = re.split(r"(?m)^# ==== Part .*$", SOURCE)
# New code is paid for by deleting. These may only fall.
LINES_OF_PART_ONE = 6_553
LINES = 21_845
TOKENS = 172_710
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
        # From Python 3.12 on, these include the variables of comprehensions.
        own = {each.get_name() for each in table.get_symbols() if each.is_assigned()}
        assert not (globals_used(table) - own) & later, name
        later |= own


def test_no_local_name_hides_a_function_or_a_class():
    code = without_types(SOURCE.partition("# == API ==")[0])
    module = symtable.symtable(code, "memo", "exec")
    defined = {table.get_name() for table in module.get_children()}
    tables = module.get_children()
    for table in tables:
        tables += table.get_children()
        if isinstance(table, symtable.Function):
            assert not defined.intersection(table.get_locals()), table.get_name()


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


def test_only_the_parts_that_have_them_name_hosts_providers_and_indexes():
    named = [*memo.HOSTS, *memo.ADAPTERS, "setup", "delegate", "mcp"]
    pattern = r"(?:^|/)({})(?:$|[./])".format("|".join(named))
    # "folder" is also an attribute of a note.
    for text in set(strings_in("".join(PARTS[:5]))) - {"folder"}:
        assert not re.search(pattern, text), text
    assert not {".words", ".trigrams", ".days"} & set(strings_in(PARTS[0]))


def test_the_script_stays_under_its_ceilings():
    words = (tokenize.NAME, tokenize.OP, tokenize.NUMBER, tokenize.STRING)
    assert SOURCE.partition("# ==== Part two")[0].count("\n") <= LINES_OF_PART_ONE
    assert SOURCE.count("\n") <= LINES
    if sys.version_info < (3, 12):  # later ones split an f-string into many tokens
        tokens = tokenize.generate_tokens(io.StringIO(SOURCE).readline)
        assert sum(token.type in words for token in tokens) <= TOKENS


def cut_off(tmp_path, banner):
    """A machine whose memo ends before a part, and is run as a script."""
    script = SOURCE.partition(banner)[0] + '\nif __name__ == "__main__":\n    main()\n'
    script = script.replace("/usr/bin/env python3", sys.executable, 1)
    (tmp_path / "memo").write_text(script, "utf-8")
    (tmp_path / "memo").chmod(0o700)
    return Machine(tmp_path / "home", str(tmp_path / "memo"))


def use_the_first_part(m):
    for number in range(8):
        m("note", f"The walrus ate {number} clams")
    m("nap", "0-7", "Clams")
    m("note", "The walrus ate no clams", "--replaces", 0, "--pin")
    m("forget", 1)
    assert "[pinned] The walrus ate no clams" in m("wake")
    assert "7 clams" in m("zoom", "0-7") and "7 clams" in m("recall", "ate [7]")
    assert m("recall", "oysters") == "No match.\n"
    assert "ate 1 clams" not in m("wake")


@pytest.mark.parametrize("part", ["two", "three", "four", "five", "six", "seven"])
def test_the_script_works_when_it_is_cut_off_before_a_part(tmp_path, part):
    m = cut_off(tmp_path, f"\n# ==== Part {part}")
    m.cwd = m.repository("shop")
    use_the_first_part(m)
    assert "There is no command" in m.fails("export")


def test_all_else_works_without_the_optional_part(tmp_path):
    m = cut_off(tmp_path, "\n# ==== Part eight")
    use_the_first_part(m)
    m(
        "import",
        "-",
        stdin=json.dumps({"session": "s", "role": "user", "text": "Oysters"}),
    )
    assert "Oysters" in m("search", "oyster") and "Oysters" in m("export")
    assert "Oysters" in m("timeline") and "9 notes" in m("status")
    assert "no damage" in m("doctor")
    assert "There is no command" in m.fails("provider", "list")


@pytest.mark.parametrize(
    "env", [{}, {"CLAUDE_CODE_SESSION_ID": "s1"}, {"GEMINI_CLI": "1"}]
)
def test_everyday_commands_run_from_the_first_two_parts_bytecode_alone(tmp_path, env):
    m = Machine(tmp_path, install(tmp_path), init=False)
    m("setup", "gemini")
    m.fill(200)
    script, bytecode = tmp_path / ".memo/memo.py", tmp_path / ".memo/memo.bytecode"
    with open(bytecode, "r+b") as file:  # from here on, nothing else can be loaded
        size = sum(map(int, file.readline().split(b",")[:2]))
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
