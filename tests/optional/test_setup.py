"""`memo setup` changes little, keeps what the user wrote, and can be undone."""

import json
import shutil
from pathlib import Path

import pytest
from support import Machine, install
from support.hosts import set_up_twice_and_undo, settings, snapshot, write

USERS_FILES = {
    "claude": {
        ".claude/CLAUDE.md": "Be brief.\r\nNo newline at the end",
        ".claude/settings.json": (
            '{\n\t"permissions": {"allow": ["Bash(make)"]},\n'
            '\t"hooks": {}, "name": "Zoë"}'
        ),
        ".claude.json": '{"mcpServers": {"other": {"command": "other"}}}',
    },
    "codex": {
        ".codex/AGENTS.md": "Be brief.\n",
        ".codex/config.toml": '# Mine.\nmodel = "m"\n[tools]\nweb = true',
    },
    "gemini": {".gemini/GEMINI.md": "", ".gemini/settings.json": '{"theme": "dark"}\n'},
    "opencode": {".config/opencode/opencode.json": '// Mine.\n{"share": "disabled"}'},
    "pi": {".pi/agent/AGENTS.md": "Be brief.\n\n\n", ".pi/agent/mcp.json": "{}"},
}
every_host = pytest.mark.parametrize("host", USERS_FILES)


@every_host
@pytest.mark.parametrize("used_before", [True, False])
def test_setup_can_be_repeated_and_undone(m, host, used_before):
    write(m, USERS_FILES[host] if used_before else {})
    set_up_twice_and_undo(m, host)


@every_host
def test_a_dry_run_shows_the_changes_and_makes_none(m, host):
    before = snapshot(m)
    assert (
        f'"{host}"' in (output := m("setup", host, "--capture", "--dry-run"))
        or f"hook {host}" in output
    )
    assert snapshot(m) == before and "Host" not in m("status")


def test_setup_finds_the_installed_hosts(m):
    assert "Found none" in m.fails("setup", env={"PATH": ""})
    write(m, USERS_FILES["codex"] | USERS_FILES["pi"])
    lines = m("setup", env={"PATH": ""}).splitlines()
    assert [line for line in lines if not line.startswith(" ")] == [
        "codex: changed",
        "pi: changed",
    ]
    assert "Did you mean claude?" in m.fails("setup", "cluade")


def test_capture_is_opt_in_and_says_where_the_text_goes(m):
    m("setup", "claude")
    events = ["SessionStart", "UserPromptSubmit", "PostToolUse", "PostToolUseFailure"]
    assert list(settings(m)["hooks"]) == events
    assert str(m.memory) in m("setup", "claude", "--capture")
    assert "Stop" in settings(m)["hooks"]


def test_only_harmless_commands_and_two_folders_are_opened(m):
    m("setup", "claude")
    approved = {rule.split()[-2] for rule in settings(m)["permissions"]["allow"]}
    assert (
        {"note", "nap", "forget", "restore", "settle"}
        <= approved
        <= set(
            "wake note nap search recall zoom timeline forget restore settle".split()
        )
    )
    assert settings(m)["sandbox"] == {
        "filesystem": {"allowWrite": [str(m.memory), str(m.state)]}
    }


def test_trusting_hooks_is_left_to_the_user(m):
    assert "trust" in m("setup", "codex", "--mcp")
    assert "trust" not in (m.home / ".codex/config.toml").read_text()


def test_what_the_user_changed_since_survives_removal(m):
    write(m, {".claude/CLAUDE.md": "Before.\n"})
    m("setup", "claude", "--capture")
    mine, changed = {"hooks": [{"type": "command", "command": "beep"}]}, settings(m)
    changed["hooks"]["Stop"].append(mine)
    text = (m.home / ".claude/CLAUDE.md").read_text() + "After.\n"
    write(
        m,
        {
            ".claude/settings.json": json.dumps(changed | {"model": "m"}),
            ".claude/CLAUDE.md": text,
        },
    )
    m("setup", "claude", "--remove")
    assert settings(m) == {"hooks": {"Stop": [mine]}, "model": "m"}
    assert (m.home / ".claude/CLAUDE.md").read_text().split() == ["Before.", "After."]


def test_remove_works_after_memo_was_installed_afresh(m):
    m("setup", "claude", "--capture")
    shutil.rmtree(m.home / ".memo")
    m("init")
    m("setup", "claude", "--capture")
    m("setup", "claude", "--remove")
    assert not any(
        found and m.launcher.encode() in found[0] for found in snapshot(m).values()
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"a": 1,,}',
        '{"hooks": {}, "hooks": {}}',
        "[]",
        '{"hooks": []}',
        '{"permissions": {"allow": "*"}}',
    ],
)
def test_a_file_that_cannot_be_understood_is_refused(m, text):
    write(m, {".claude/settings.json": text})
    before = snapshot(m)
    assert "settings.json" in m.fails("setup", "claude")
    assert snapshot(m) == before


@pytest.mark.parametrize(
    "host, name, text",
    [
        ("claude", ".claude.json", '{"mcpServers": {"memo": {"command": "other"}}}'),
        (
            "gemini",
            ".gemini/settings.json",
            '{"mcpServers": {"memo": {"command": "other"}}}',
        ),
        ("codex", ".codex/config.toml", '[mcp_servers.memo]\ncommand = "other"\n'),
    ],
    ids=["claude", "gemini", "codex"],
)
def test_another_server_called_memo_is_neither_replaced_nor_approved(
    m, host, name, text
):
    write(m, {name: text})
    before = snapshot(m)
    assert "called memo" in m.fails("setup", host, "--mcp")
    assert snapshot(m) == before


def test_half_an_emoji_in_a_settings_file_is_kept(m):
    write(m, {".claude.json": r'{"history": "cut off \ud83d"}'})
    m("setup", "claude", "--mcp")
    assert settings(m, ".claude.json")["history"] == "cut off \ud83d"


def test_a_link_into_dotfiles_stays_a_link(m):
    write(m, {"dotfiles/AGENTS.md": "Be brief.\n", ".codex/config.toml": ""})
    (link := m.home / ".codex/AGENTS.md").symlink_to(m.home / "dotfiles/AGENTS.md")
    m("setup", "codex")
    assert link.is_symlink() and "wake" in link.read_text()
    m("setup", "codex", "--remove")
    assert link.is_symlink() and link.read_text() == "Be brief.\n"


def test_the_prompt_goes_where_the_host_will_read_it(m):
    write(m, {"elsewhere/AGENTS.override.md": "Mine.\n"})
    m("setup", "codex", env={"CODEX_HOME": str(m.home / "elsewhere")})
    assert "wake" in (m.home / "elsewhere/AGENTS.override.md").read_text()
    m("setup", "opencode")
    assert not (
        m.home / ".config/opencode/AGENTS.md"
    ).exists()  # it would hide CLAUDE.md


def test_the_server_is_told_of_a_memory_kept_elsewhere(machine, tmp_path):
    m = machine("home", memory=tmp_path / "synced")
    m("setup", "claude", "--mcp")
    assert settings(m, ".claude.json")["mcpServers"]["memo"]["env"] == {
        "MEMORY_DIR": str(m.memory)
    }


def test_doctor_names_the_command_that_mends_the_wiring(m):
    m("setup", "codex")
    (m.home / ".codex/hooks.json").unlink()
    m.shell(m.fails("doctor").partition("Run: ")[2])
    m("doctor")


def test_a_hook_runs_from_an_awkward_path_and_exits_zero_once_memo_is_gone(tmp_path):
    home = tmp_path / "Zoë's $home"
    m = Machine(home, install(home))
    m("setup", "claude")
    line = settings(m)["hooks"]["SessionStart"][0]["hooks"][0]["command"]
    line = """echo '{"hook_event_name": "SessionStart"}' | """ + line
    assert "You are awake." in m.shell(line).stdout
    shutil.rmtree(Path(m.launcher).parent)
    done = m.shell(line)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
