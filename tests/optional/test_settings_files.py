"""`setup` and the user's own files: comments, faults, and files that hosts share."""

import json
import random

import pytest
from support.hosts import snapshot, write

import memo

GEMINI = """\
// My settings.
{
  "theme": "dark", // not "light" /* nor this */
  /* Hooks
     of mine. */
  "hooks": {
    "BeforeAgent": [
      {"hooks": [{"type": "command", "command": "curl http://localhost//x"}]} // mine
    ]
  } // the last
}
"""


def test_comments_stay_through_setup_and_removal(m):
    write(m, {".gemini/settings.json": GEMINI})
    path = m.home / ".gemini/settings.json"
    m("setup", "gemini", "--capture", "--mcp")
    text = path.read_text()
    assert memo.comments_in(text) == memo.comments_in(GEMINI)
    assert len(json.loads(memo.plain_json(text))["hooks"]["BeforeAgent"]) == 2
    assert "nothing to change" in m("setup", "gemini")
    path.write_text(text + "// Added later.\n")
    m("setup", "gemini", "--remove")
    assert path.read_text() == GEMINI + "// Added later.\n"


def random_value(rng, depth=0):
    kind = rng.choice("ol" if not depth else "olsn" if depth < 3 else "sn")
    if kind == "o" or not depth:
        names = rng.sample("abcdef", rng.randrange(4))
        return {name: random_value(rng, depth + 1) for name in names}
    if kind == "l":
        return [[n, random_value(rng, depth + 1)] for n in range(rng.randrange(4))]
    return rng.choice(['a "//" b', "/* é */", "],", "\\"]) if kind == "s" else 1.5


def spelled(rng, value):
    """With any layout, and with comments between the members of the outer object."""
    gaps = ["", " ", "\n", "\r\n\t", ' // a "b", }\n', "/* [, */"]
    members = [
        f"{rng.choice(gaps)}{json.dumps(name)}:{rng.choice(gaps[:4])}"
        f"{json.dumps(inner, indent=rng.choice([None, 2]))}{rng.choice(gaps)}"
        for name, inner in value.items()
    ]
    return "{" + ",".join(members) + rng.choice(gaps) + "}"


def changed(rng, value):
    if isinstance(value, list):
        return [x for x in value if rng.random() < 0.7] + ["new"] * rng.randrange(2)
    if not isinstance(value, dict):
        return value
    kept = {k: changed(rng, v) for k, v in value.items() if rng.random() < 0.7}
    return kept | ({"new": {"x": [1]}} if rng.random() < 0.5 else {})


def test_any_edit_gives_the_new_value_and_keeps_every_comment():
    for seed in range(2000):
        rng = random.Random(seed)
        old = random_value(rng)
        text, new = spelled(rng, old), changed(rng, old)
        edited = memo.JsonText(text).with_value(new)
        assert json.loads(memo.plain_json(edited)) == new, seed
        assert memo.comments_in(edited) == memo.comments_in(text), seed


def test_a_trailing_comma_is_understood(m):
    write(m, {".gemini/settings.json": '{"theme": "dark",}'})
    m("setup", "gemini")
    assert json.loads((m.home / ".gemini/settings.json").read_text())["hooks"]


def test_one_hosts_fault_does_not_stop_the_others(m):
    write(m, {".claude/settings.json": "{oops", ".pi/agent/AGENTS.md": ""})
    done = m.run("setup")
    assert done.returncode == 1 and done.stderr.startswith("claude: ")
    assert "pi: changed" in done.stdout and not (m.home / ".claude/CLAUDE.md").exists()


@pytest.mark.parametrize("order", [("claude", "codex"), ("codex", "claude")])
def test_a_file_of_rules_keeps_the_prompt_until_its_last_host_goes(m, order):
    write(m, {".claude/CLAUDE.md": "Be brief.", ".codex/config.toml": ""})
    (m.home / ".codex/AGENTS.md").symlink_to(m.home / ".claude/CLAUDE.md")
    before = snapshot(m)
    m("setup", "claude")
    m("setup", "codex")
    m("setup", order[0], "--remove")
    assert (m.home / ".codex/AGENTS.md").read_text().count("## Memory") == 1
    assert "no damage" in m("doctor")
    m("setup", order[1], "--remove")
    assert snapshot(m) == before


def test_a_file_of_the_users_under_memos_name_is_never_replaced(m):
    rule = "Write decisions to docs/memory.md, and with ~/.memo/memo note.\n"
    write(m, {".cline/rules/memo.md": rule})
    assert "is not memo's own file" in m.fails("setup", "cline")
    assert (m.home / ".cline/rules/memo.md").read_text() == rule


def test_files_that_came_from_another_machines_setup_are_taken_over(m):
    m("setup", "cline")
    (m.home / ".memo/undo/cline.json").unlink()
    m("setup", "cline")
    m("setup", "cline", "--remove")
    assert not (m.home / ".cline/rules/memo.md").exists()


def test_a_file_that_is_not_utf8_is_named_and_left_alone(m):
    write(m, {".claude/CLAUDE.md": ""})
    (m.home / ".claude/CLAUDE.md").write_bytes("Zoë likes tabs.".encode("latin-1"))
    before = snapshot(m)
    assert "CLAUDE.md is not UTF-8" in m.fails("setup", "claude")
    assert snapshot(m) == before


def test_a_file_that_is_not_valid_toml_is_named_and_left_alone(m):
    pytest.importorskip("tomllib")
    write(m, {".codex/config.toml": "model = gpt five\n"})
    before = snapshot(m)
    assert "config.toml is not valid TOML" in m.fails("setup", "codex", "--mcp")
    assert snapshot(m) == before


def test_doctor_names_a_spoilt_settings_file_and_checks_the_other_hosts(m):
    m("setup", "claude")
    m("setup", "gemini")
    write(m, {".claude/settings.json": "{oops", ".gemini/settings.json": "{}"})
    done = m.run("doctor", "--json")
    spoilt, emptied = json.loads(done.stdout)["problems"]
    assert done.returncode == 1 and ".claude/settings.json is not JSON" in spoilt
    assert ".gemini/settings.json is out of date" in emptied
