"""`setup --mcp` and what the user has since done to memo's entry among the servers."""

import json
import re

import pytest

BEFORE = '# Mine.\nmodel = "m"\n'
AFTER = '\n[mcp_servers.other]\ncommand = "other"\nargs = [\n  "[x]",\n]\n'
# Each replaces the line of `args`, whose items take the place of the braces.
LAYOUTS = {
    "several lines": "args = [\n  {},\n]\n",
    "no indent": "args = [\n{}\n]\n",
    "comments in the array": "args = [ # see [docs]\n  # it's ]\n\n  {}, # last\n]\n",
    "indented": "  args = [{}]\n",
    "added keys": "args = [{}]\nstartup_timeout_sec = 30\n\nenabled = true\n",
    "added array": 'args = [{}]\ndisabled_tools = [\n  "erase",\n  "a]",\n]\n',
    "added text": 'args = [{}]\nabout = """\n[not.a.table]\nargs = 1\n"""\n',
    "quoted key": 'args = [{}]\n"tool_timeout_sec" = 9\n',
    "sub-table": 'args = [{}]\n\n[mcp_servers.memo.tools.note]\napproval = "auto"\n',
    "variables": 'args = [{}]\n\n[mcp_servers.memo.env]\nTZ = "UTC"\n',
}
JSON_FILES = {
    "claude": ".claude.json",
    "gemini": ".gemini/settings.json",
    "cursor": ".cursor/mcp.json",
    "pi": ".pi/agent/mcp.json",
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS)


def edited_config(m, layout):
    path = m.home / ".codex/config.toml"
    path.parent.mkdir()
    path.write_text(BEFORE)
    m("setup", "codex", "--mcp")
    text, count = re.subn(
        r"args = \[(.*)\]\n",
        lambda line: LAYOUTS[layout].format(line[1]),
        path.read_text(),
    )
    assert count == 1
    path.write_text(text + AFTER)
    return path


def parsed(path):
    return pytest.importorskip("tomllib").loads(path.read_text())


def name_the_memory(m):
    """From here on, the server's entry needs a variable, so the wiring changes."""
    m.env["MEMORY_DIR"] = str(m.memory)


@every_layout
def test_removal_takes_the_whole_table_and_nothing_else(m, layout):
    path = edited_config(m, layout)
    m("setup", "codex", "--remove")
    assert path.read_text().split() == (BEFORE + AFTER).split()


@every_layout
def test_repeating_setup_changes_nothing(m, layout):
    path = edited_config(m, layout)
    before = path.read_text()
    assert "nothing to change" in m("setup", "codex", "--mcp")
    assert path.read_text() == before
    m("doctor")


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if each != "variables"])
def test_new_wiring_keeps_what_the_user_added(m, layout):
    path = edited_config(m, layout)
    expected = parsed(path)
    name_the_memory(m)
    m("setup", "codex")
    variables = expected["mcp_servers"]["memo"].setdefault("env", {})
    variables["MEMORY_DIR"] = str(m.memory)
    assert parsed(path) == expected


@pytest.mark.parametrize(
    "env", ['env = {{ TZ = "UTC"{} }}\n', '[mcp_servers.memo.env]\nTZ = "UTC"{}\n']
)
def test_the_user_names_the_memory_among_variables_of_their_own(m, env):
    path = edited_config(m, "indented")
    template = path.read_text().removesuffix(AFTER)
    path.write_text(template + env.format(""))
    name_the_memory(m)
    assert f'needs MEMORY_DIR = "{m.memory}"' in m.fails("setup", "codex")
    gap = ", " if "{{" in env else "\n"
    path.write_text(template + env.format(gap + 'MEMORY_DIR = "elsewhere"'))
    m("setup", "codex")
    variables = parsed(path)["mcp_servers"]["memo"]["env"]
    assert variables == {"TZ": "UTC", "MEMORY_DIR": str(m.memory)}


def test_an_inline_server_called_memo_is_refused(m):
    (path := m.home / ".codex/config.toml").parent.mkdir()
    path.write_text('[mcp_servers]\nmemo = { command = "other" }\n')
    assert "called memo" in m.fails("setup", "codex", "--mcp")


def test_a_wrong_value_over_several_lines_is_put_right(m):
    path = edited_config(m, "several lines")
    expected = parsed(path)
    path.write_text(path.read_text().replace('"mcp"', '"old",\n  "words"'))
    m("setup", "codex")
    assert parsed(path) == expected


def test_removal_keeps_the_comment_above_the_next_table(m):
    path = edited_config(m, "several lines")
    comment = "# The other one.\n[mcp_servers.other]"
    path.write_text(path.read_text().replace("[mcp_servers.other]", comment))
    m("setup", "codex", "--remove")
    assert comment in path.read_text() and "memo" not in path.read_text()


def test_removal_finds_a_table_whose_name_was_quoted(m):
    path = edited_config(m, "several lines")
    header = '[ mcp_servers."memo" ] # memory'
    path.write_text(path.read_text().replace("[mcp_servers.memo]", header))
    m("setup", "codex", "--remove")
    assert path.read_text().split() == (BEFORE + AFTER).split()


@pytest.mark.parametrize("host", JSON_FILES)
def test_new_wiring_keeps_what_the_user_added_to_a_json_entry(m, host):
    path = m.home / JSON_FILES[host]
    m("setup", host, "--mcp")
    settings = json.loads(path.read_text())
    entry = settings["mcpServers"]["memo"]
    entry |= {"timeout": 30, "env": {"TZ": "UTC"}}
    path.write_text(json.dumps(settings))
    assert "nothing to change" in m("setup", host)

    name_the_memory(m)
    m("setup", host)
    wired = entry | {"env": {"TZ": "UTC", "MEMORY_DIR": str(m.memory)}}
    assert json.loads(path.read_text())["mcpServers"] == {"memo": wired}

    del m.env["MEMORY_DIR"]
    m("setup", host)
    assert json.loads(path.read_text())["mcpServers"] == {"memo": entry}

    m("setup", host, "--remove")
    assert not path.exists() or "mcpServers" not in path.read_text()


def test_setup_puts_back_a_json_entry_that_the_user_deleted(m):
    m("setup", "gemini", "--mcp")
    path = m.home / ".gemini/settings.json"
    wired = json.loads(path.read_text())
    other = {"other": {"command": "other"}}
    path.write_text(json.dumps(wired | {"mcpServers": other}))
    m("setup", "gemini")
    assert json.loads(path.read_text())["mcpServers"] == wired["mcpServers"] | other
