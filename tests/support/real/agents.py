"""A throw-away user with memo installed, and the real agent clients."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support.paths import ROOT, TOOLS
from support.real.scripted_model import Call


class User:
    """A home folder and a git project. Programs inherit none of the environment."""

    def __init__(self, folder, installed=True):
        self.home, self.project, temp = (
            folder / "home",
            folder / "project",
            folder / "temp",
        )
        for path in self.home, self.project, temp:
            path.mkdir()
        self.launcher = self.home / ".memo/memo"
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(temp),
            "PATH": f"{TOOLS}/agents/bin:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }
        self.run("git", "init", "--quiet")
        if installed:
            self.install()

    def install(self, source=ROOT):
        self.run("sh", source / "install.sh", env={"MEMO_PYTHON": sys.executable})

    def run(self, *command, stdin="", env=()):
        """The output of a program that must succeed. A hung one's group is killed."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        env = {**self.env, **dict(env)}
        with subprocess.Popen(
            command,
            cwd=self.project,
            env=env,
            encoding="utf-8",
            start_new_session=True,
            **pipes,
        ) as process:
            try:
                out, err = process.communicate(stdin, timeout=120)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                out, err = process.communicate()
        assert process.returncode == 0, (
            f"{command} exited {process.returncode}:\n{out}\n{err}"
        )
        return out

    def memo(self, *args, stdin=""):
        return self.run(self.launcher, *args, stdin=stdin)

    def stored(self, kind):
        """Every note, or every turn."""
        rows = map(json.loads, self.memo("export", "--format", "jsonl").splitlines())
        return [row for row in rows if row["kind"] == kind]

    def files(self):
        """Everything in the home folder that is not memo's own."""
        paths = (
            path
            for path in self.home.rglob("*")
            if self.launcher.parent not in path.parents
        )
        return {path: path.read_bytes() for path in paths if path.is_file()}


class Agent:
    """A client with its default permissions, pointed at the scripted model.

    Telemetry and updates are off. In `env` and `files`, $URL stands for the model's
    address. The prompt goes to `command` on stdin.
    """

    name: str
    command: str
    resume = "--continue"
    env: dict
    files: dict
    shell_tool: tuple  # its name, and the argument that holds the command
    read_tool: tuple  # and the one that holds the path
    unattended = ""  # the options with which it runs any command without asking
    mcp_prefix: str

    def __init__(self, user, model):
        self.user, self.model = user, model
        for name, content in self.files.items():
            path = user.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            text = (
                content if isinstance(content, str) else json.dumps(content, indent=4)
            )
            path.write_text(text.replace("$URL", model.url))

    def setup(self, *flags):
        self.user.memo("setup", self.name, *flags)

    def run(self, *command, stdin=""):
        url = self.model.url
        env = {name: value.replace("$URL", url) for name, value in self.env.items()}
        return self.user.run(*command, stdin=stdin, env=env)

    def ask(self, prompt, *calls, answer="All done.", resume=False):
        """Run one turn, in which the model makes `calls` and answers.

        Returns the text of the last request to the model.
        """
        self.model.script(calls, answer)
        command = f"{self.command} {self.resume if resume else ''}".split()
        assert answer in self.run(*command, stdin=prompt)
        return self.model.requests[-1]

    def shell(self, command):
        tool, argument = self.shell_tool
        return Call(tool, {argument: command})

    def read(self, path):
        tool, argument = self.read_tool
        return Call(tool, {argument: str(self.user.project / path)})

    def mcp(self, tool, **arguments):
        return Call(self.mcp_prefix + tool, arguments)


class Claude(Agent):
    name = "claude"
    command = "claude -p"
    shell_tool = "Bash", "command"
    read_tool = "Read", "file_path"
    unattended = "--allowedTools Bash"
    mcp_prefix = "mcp__memo__"
    env = {
        "ANTHROPIC_BASE_URL": "$URL",
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
    }
    files = {
        ".claude/settings.json": {"permissions": {"allow": ["Bash(make test)"]}},
        ".claude/CLAUDE.md": "Prefer short answers.",
    }


class Codex(Agent):
    name = "codex"
    # memo leaves trusting its hooks to the user, and `exec` has no way to ask.
    command = "codex exec --dangerously-bypass-hook-trust"
    resume = "resume --last -"
    shell_tool = "exec_command", "cmd"
    unattended = "--sandbox workspace-write"
    env = {"SCRIPTED_KEY": "dummy"}
    files = {
        ".codex/AGENTS.md": "Prefer short answers.\n",
        ".codex/config.toml": """\
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
# The test's home is under /tmp, which the sandbox would otherwise leave writable.
sandbox_workspace_write.exclude_slash_tmp = true

[model_providers.scripted]
name = "scripted"
base_url = "$URL/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"
""",
    }

    def read(self, path):
        return self.shell(f"cat {path}")  # it has no tool for reading

    def mcp(self, tool, **arguments):
        return Call(tool, arguments, namespace="mcp__memo")


class Gemini(Agent):
    name = "gemini"
    command = "gemini --model gemini-2.5-pro"
    resume = "--resume latest"
    shell_tool = "run_shell_command", "command"
    read_tool = "read_file", "file_path"
    unattended = "--approval-mode yolo"
    mcp_prefix = "mcp_memo_"
    env = {
        "GOOGLE_GEMINI_BASE_URL": "$URL",
        "GEMINI_API_KEY": "dummy",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }
    files = {
        ".gemini/settings.json": {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
    }


class OpenCode(Agent):
    name = "opencode"
    command = "opencode run --title test"
    shell_tool = "bash", "command"
    read_tool = "read", "filePath"
    mcp_prefix = "memo_"
    env = {
        f"OPENCODE_DISABLE_{feature}": "1"
        for feature in ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]
    }
    files = {
        ".config/opencode/opencode.json": {
            "model": "scripted/m",
            "share": "disabled",
            "provider": {
                "scripted": {
                    "npm": "@ai-sdk/openai-compatible",
                    "options": {"baseURL": "$URL/v1", "apiKey": "dummy"},
                    "models": {"m": {"limit": {"context": 200000, "output": 8000}}},
                }
            },
        },
        # Without these two, any plugin makes it wait two minutes for a package that it
        # cannot download.
        ".config/opencode/node_modules/.keep": "",
        ".config/opencode/package-lock.json": {
            "packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}
        },
    }


class Pi(Agent):
    name = "pi"
    command = "pi --provider scripted --model m -p"
    shell_tool = "bash", "command"
    read_tool = "read", "path"
    mcp_prefix = "mcp__memo__"
    env = {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
    files = {
        ".pi/agent/models.json": {
            "providers": {
                "scripted": {
                    "baseUrl": "$URL/v1",
                    "api": "openai-completions",
                    "apiKey": "dummy",
                    "models": [{"id": "m"}],
                }
            }
        }
    }


class Copilot(Agent):
    name = "copilot"
    command = "copilot"
    mcp_prefix = "memo-"
    env = {
        "COPILOT_OFFLINE": "true",
        "COPILOT_AUTO_UPDATE": "false",
        "COPILOT_PROVIDER_BASE_URL": "$URL/v1",
        "COPILOT_MODEL": "m",
    }
    files = {".copilot/copilot-instructions.md": "Prefer short answers.\n"}
    shell_tool = "bash", "command"
    read_tool = "view", "path"
    unattended = "--allow-all-tools"

    def shell(self, command):
        call = super().shell(command)
        call.arguments["description"] = "Run a command"
        return call


class Qwen(Agent):
    name = "qwen"
    command = "qwen"
    shell_tool = "run_shell_command", "command"
    read_tool = "read_file", "file_path"
    unattended = "--approval-mode yolo"
    mcp_prefix = "mcp__memo__"
    env = {"OPENAI_BASE_URL": "$URL/v1", "OPENAI_API_KEY": "dummy", "OPENAI_MODEL": "m"}
    files = {
        ".qwen/QWEN.md": "Prefer short answers.\n",
        ".qwen/settings.json": {
            "security": {"auth": {"selectedType": "openai"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
            "tools": {
                # Left alone, it asks the model about whatever no rule allows.
                "approvalMode": "default",
                # Its terminal can lose the end of a fast command's output.
                "shell": {"enableInteractiveShell": False},
            },
            # Its own memory would call the model in the background.
            "memory": {
                "enableManagedAutoMemory": False,
                "enableManagedAutoDream": False,
            },
        },
    }


class Cline(Agent):
    name = "cline"
    # Without --act a run only ends on a call of submit_and_exit.
    command = "cline --act"
    resume = None  # `--id` opens the terminal interface, so there is no one-shot resume
    mcp_prefix = "memo__"
    env = {
        "CLINE_TELEMETRY_DISABLED": "1",
        "CLINE_NO_AUTO_UPDATE": "1",
        "CLINE_SESSION_BACKEND_MODE": "local",  # or it leaves a daemon running
    }
    files = {
        ".cline/data/settings/providers.json": {
            "version": 1,
            "lastUsedProvider": "openai-compatible",
            "providers": {
                "openai-compatible": {
                    "settings": {
                        "provider": "openai-compatible",
                        "apiKey": "dummy",
                        "model": "m",
                        "baseUrl": "$URL/v1",
                    },
                    "updatedAt": "2027-01-01T00:00:00.000Z",
                    "tokenSource": "manual",
                }
            },
        }
    }

    def shell(self, command):
        return Call("run_commands", {"commands": [command]})

    def read(self, path):
        return Call("read_files", {"files": [{"path": str(self.user.project / path)}]})


AGENTS = [Claude, Codex, Gemini, OpenCode, Pi, Copilot, Qwen, Cline]


def only(*agents):
    names = [agent.name for agent in agents]
    return pytest.mark.parametrize("agent", agents, ids=names, indirect=True)
