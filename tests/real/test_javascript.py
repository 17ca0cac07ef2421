"""The JavaScript in memo.py parses, and is laid out as Prettier would lay it out."""

import os
import subprocess

import pytest
from support.paths import TOOLS

import memo

SCRIPTS = [
    name for name in vars(memo) if name.endswith(("PLUGIN", "_SCRIPT", "_STYLE"))
]


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_is_formatted(name, tmp_path):
    text = getattr(memo, name).lstrip("\n")
    parser = "css" if name.endswith("_STYLE") else "babel"
    words = [TOOLS / "prettier/node_modules/.bin/prettier", "--parser", parser]
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    done = subprocess.run(
        [*words, "--print-width", "88"],
        input=text,
        capture_output=True,
        text=True,
        env=env,
    )
    assert (done.stderr, done.stdout) == ("", text)
