"""Hosts' transcripts, live or from the samples, and what memo kept of them."""

import json
import sqlite3
from contextlib import closing

from support.hooks import hook
from support.paths import SAMPLES
from support.reading import turns


class Transcript:
    """A Claude Code session with capture on."""

    def __init__(self, m):
        self.m, self.rows = m, 0
        self.path = m.home / ".claude/projects/work/s1.jsonl"
        self.path.parent.mkdir(parents=True)
        m("setup", "claude", "--capture")

    def say(self, role, content, **more):
        self.rows += 1
        row = {
            "type": role,
            "uuid": f"u{self.rows}",
            "sessionId": "s1",
            "cwd": str(self.m.cwd),
            **more,
        }
        row |= {
            "timestamp": f"2026-06-01T09:00:{self.rows:02}.000Z",
            "message": {"content": content},
        }
        with self.path.open("a") as file:
            print(json.dumps(row), file=file)

    def call(self, tool, **arguments):
        self.say(
            "assistant",
            [
                {
                    "type": "tool_use",
                    "id": f"c{self.rows}",
                    "name": tool,
                    "input": arguments,
                }
            ],
        )

    def stop(self, **payload):
        assert hook(self.m, "Stop", transcript_path=str(self.path), **payload) == ""
        return turns(self.m)


PLACES = {
    "claude": ("claude-code.jsonl", ".claude/projects/shop/one.jsonl"),
    "codex": ("codex.jsonl", ".codex/sessions/2027/01/02/rollout-one.jsonl"),
    "gemini": ("gemini-cli.jsonl", ".gemini/tmp/shop/chats/session-one.jsonl"),
    "opencode": ("opencode.sql", ".local/share/opencode/opencode.db"),
    "pi": ("pi.jsonl", ".pi/agent/sessions/shop/one.jsonl"),
}


def plant(m, host, folder):
    """Put a host's sample among its transcripts, as a session held in `folder`."""
    sample, place = PLACES[host]
    text = (
        (SAMPLES / "transcripts" / sample)
        .read_text("utf-8")
        .replace("/home/user/project", str(folder))
    )
    path = m.home / place
    path.parent.mkdir(parents=True)
    if host == "opencode":
        with closing(sqlite3.connect(path)) as db:
            db.executescript(text)
    else:
        path.write_text(text, "utf-8")
    if host == "gemini":
        (path.parent.parent / ".project_root").write_text(str(folder))
    return path


def turn_rows(m):
    return [
        row
        for row in map(json.loads, m("export").splitlines())
        if row["kind"] == "turn"
    ]


def said(m):
    """Who said what, without tool names or the quotes that `opencode run` adds."""
    return [
        (
            t["role"],
            t["text"].partition(": ")[2]
            if t["role"] == "tool"
            else t["text"].strip('"'),
        )
        for t in turn_rows(m)
    ]


def projects(m):
    return {log["name"] for log in m.json("status")["logs"] if log["turns"]}
