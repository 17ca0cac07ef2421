"""A stand-in for the model that `delegate` runs, and a conversation to give it."""

import sys

import memo


def model(m, script):
    """A command that keeps its request in `asked`, then runs a line of Python."""
    opening = "import os, sys\ntext = sys.stdin.read()\nopen('asked', 'a').write(text)"
    path = m.home / "model.py"
    path.write_text(f"{opening}\n{script}\n")
    return f"'{sys.executable}' -IS '{path}'"


def converse(m, session="s1", agent="claude", text="We chose tabs"):
    turn = {"session": session, "agent": agent, "role": "user", "text": text}
    memo.keep(m.api(), [turn])
