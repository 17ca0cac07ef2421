"""Fixtures that every test shares, and the switch for the lane of outside programs."""

import os
import socket
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")
pytest_plugins = ["support.fixtures"]

REAL = Path(__file__).parent / "real"
HOSTS = "CLAUDE CODEX GEMINI OPENCODE PI_ COPILOT QWEN CLINE CURSOR".split()
CLEARED = ("MEMO", "XDG_", "GIT_", *HOSTS)  # how the variables' names begin


def pytest_addoption(parser):
    parser.addoption(
        "--real", action="store_true", help="run tests/real; use `sh tests/run --real`"
    )


def pytest_configure(config):
    if config.getoption("--real") and [name for _, name in socket.if_nameindex()] != [
        "lo"
    ]:
        raise pytest.UsageError(
            "--real needs a loopback-only network: use `sh tests/run --real`"
        )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--real"):
        for item in items:
            if REAL in item.path.parents:
                item.add_marker(pytest.mark.skip(reason="drives outside programs"))


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--real"):
        terminalreporter.write_line(
            "Skipped tests/real (outside programs). To run: sh tests/run --real"
        )


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """Keep every test, in process or not, away from the real home and its settings."""
    for name in list(os.environ):
        if name.startswith(CLEARED) and name != "MEMO_TEST_TOOLS":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "no-home"))
    monkeypatch.chdir(tmp_path)
