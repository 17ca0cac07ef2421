"""The fixtures that several test modules use. conftest.py registers them."""

import os
import subprocess
from contextlib import ExitStack

import pytest

from support.machine import Machine, install
from support.paths import ROOT
from support.real import servers
from support.real.agents import User
from support.real.wine import Wine
from support.remote import Hub

RELEASE = "fdcda72"  # the commit of memo 0.2.0


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    return install(tmp_path_factory.mktemp("installed"))


@pytest.fixture(scope="session")
def released_launcher(tmp_path_factory):
    """memo 0.2.0, installed from git's history."""
    shown = subprocess.run(
        ["git", "show", f"{RELEASE}:memo.py"], cwd=ROOT, capture_output=True
    )
    if shown.returncode:
        pytest.skip(f"git's history lacks {RELEASE}, the commit of memo 0.2.0")
    source = tmp_path_factory.mktemp("released-source")
    (source / "memo.py").write_bytes(shown.stdout)
    return install(tmp_path_factory.mktemp("released"), MEMO_SOURCE=str(source))


@pytest.fixture
def machine(tmp_path, launcher):
    """Makes machines: `machine("laptop", memory=folder)`."""
    return lambda name, **options: Machine(tmp_path / name, launcher, **options)


@pytest.fixture
def m(machine):
    """One machine with an empty memory."""
    return machine("home")


@pytest.fixture
def hub(tmp_path, launcher):
    """A git remote in a folder, for machines to sync through."""
    with Hub(tmp_path, launcher) as running:
        yield running


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """A throw-away Windows, for the real lane."""
    with Wine(tmp_path_factory.mktemp("wine")) as running:
        yield running


@pytest.fixture
def w(wine):
    """A Windows user with an empty memory."""
    return wine.user("Ann Lee")


@pytest.fixture
def start():
    """Starts servers, and stops them after the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def user(tmp_path):
    """A user with memo installed, for the real agents to run as."""
    return User(tmp_path)


@pytest.fixture
def psql_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(servers.POSTGRES), prepend=os.pathsep)
