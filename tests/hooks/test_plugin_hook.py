"""The Claude Code plugin's hook script, run as its manifest says."""

import json
import shutil
import subprocess
import sys

import pytest
from support import ROOT, Machine

import memo

MANIFEST = json.loads((ROOT / ".claude-plugin/plugin.json").read_text())


class Plugin(Machine):
    """A machine with the plugin, and as yet no memo."""

    def __init__(self, folder):
        home = folder / "home"
        super().__init__(home, str(home / ".memo/memo"), init=False)
        self.root, self.programs = folder / "the plugin", folder / "bin"
        shutil.copytree(ROOT / ".claude-plugin", self.root / ".claude-plugin")
        self.release(memo.__version__)
        self.programs.mkdir()
        for name in "sh dirname sed sort tail grep".split():
            (self.programs / name).symlink_to(shutil.which(name))
        (self.programs / "python3").symlink_to(sys.executable)
        self.env["PATH"] = str(self.programs)

    def release(self, version):
        text = (ROOT / "memo.py").read_text("utf-8")
        line = '__version__ = "{}"'.format
        text = text.replace(line(memo.__version__), line(version))
        (self.root / "memo.py").write_text(text, "utf-8")

    def hook(self, event, **payload):
        (entry,) = MANIFEST["hooks"][event]
        payload |= {"hook_event_name": event, "session_id": "s1", "cwd": str(self.cwd)}
        done = subprocess.run(
            entry["hooks"][0]["command"],
            shell=True,
            input=json.dumps(payload),
            capture_output=True,
            encoding="utf-8",
            cwd=self.cwd,
            env={**self.env, "CLAUDE_PLUGIN_ROOT": str(self.root)},
        )
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout or "{}")

    def start(self):
        output = self.hook("SessionStart", source="startup")
        return output.get("hookSpecificOutput", {}).get("additionalContext", "")


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


def test_the_manifest_has_memos_version():
    assert MANIFEST["version"] == memo.__version__


def test_the_first_start_installs_memo_and_gives_the_prompt_and_the_wake(plugin):
    assert plugin.hook("UserPromptSubmit", prompt="Hello") == {}
    text = plugin.start()
    assert "## Memory" in text and plugin.launcher in text
    assert text.endswith("You are awake.")
    plugin("doctor")


def test_it_upgrades_memo_and_never_downgrades(plugin):
    for offered, kept in [
        ("0.9.0", "0.9.0"),
        ("0.10.0", "0.10.0"),
        ("0.9.1", "0.10.0"),
    ]:
        plugin.release(offered)
        assert "You are awake." in plugin.start()
        assert plugin("--version").split()[1] == kept


def test_it_does_not_install_the_same_version_again(plugin):
    plugin.start()
    script = plugin.home / ".memo/memo.py"
    changed = script.read_bytes() + b"# A later change.\n"
    script.write_bytes(changed)
    plugin.start()
    assert script.read_bytes() == changed


def test_with_no_python_it_says_so(plugin):
    (plugin.programs / "python3").unlink()
    assert "Python" in plugin.hook("SessionStart")["systemMessage"]


def test_a_mistyped_memory_folder_is_not_created(plugin):
    plugin.env["MEMORY_DIR"] = str(plugin.home / "mistyped")
    plugin.start()
    assert not (plugin.home / "mistyped").exists()


def test_it_does_nothing_when_memo_is_disabled(plugin):
    plugin.env["MEMO_DISABLED"] = "1"
    assert plugin.start() == "" and list(plugin.home.iterdir()) == []


def test_it_is_silent_while_setup_has_wired_claude(plugin):
    plugin.start()
    plugin("setup", "claude")
    assert plugin.start() == ""
    plugin("setup", "claude", "--remove")
    assert "You are awake." in plugin.start()


def test_it_hooks_the_tools_that_setup_does(m):
    m("setup", "claude")
    wired = json.loads((m.home / ".claude/settings.json").read_text())["hooks"]
    for event in "PostToolUse", "PostToolUseFailure":
        assert MANIFEST["hooks"][event][0]["matcher"] == wired[event][0]["matcher"]


@pytest.mark.parametrize("event", ["PostToolUse", "PostToolUseFailure"])
def test_it_recalls_after_a_tool_call_unless_recall_is_off(plugin, event):
    def answer():
        command = {"command": "python cart.py"}
        return plugin.hook(event, tool_name="Bash", tool_input=command)

    (plugin.cwd / "shop/.git").mkdir(parents=True)
    plugin.cwd /= "shop"
    (plugin.cwd / "cart.py").touch()
    plugin.start()
    plugin("note", "Prices in cart.py are in cents")
    plugin("config", "RECALL=off")
    assert answer() == {}
    plugin("config", "RECALL=on")
    assert "in cents" in answer()["hookSpecificOutput"]["additionalContext"]


def test_it_approves_a_note_and_has_no_say_on_anything_else(plugin):
    def answer(words):
        command = {"command": f"{plugin.launcher} {words}"}
        return plugin.hook("PermissionRequest", tool_name="Bash", tool_input=command)

    plugin.start()
    assert answer("note 'x'")["hookSpecificOutput"]["decision"] == {"behavior": "allow"}
    assert answer("note x && touch y") == answer("erase 0 --yes") == {}
