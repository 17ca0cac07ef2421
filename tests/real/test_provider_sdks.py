"""memo's requests to the cloud services, beside those of each vendor's SDK."""

import json
import subprocess

import pytest
from support.paths import PROGRAMS, TOOLS
from support.provider_contract import Relay, Team
from support.provider_fakes import KEY, Mem0Cloud, MemosCloud, Zep
from support.real.servers import environment

INSTALLED_IN = {Mem0Cloud: "mem0", Zep: "mem0", MemosCloud: "memos"}


def requests_of_memo(service, folder):
    """What memo sends to check health, write, search and delete."""
    with service() as server, Relay(server.url) as relay:
        team = Team(server, relay, folder)
        ada = team.member("ada")
        note = ada.note(f"{team.word} ships on Fridays", CLAUDE_CODE_SESSION_ID="s1")
        ada.push()
        assert ada.status()["healthy"] and team.hits(team.member("bob"))
        ada.run("erase", note, "--yes")
        ada.push()
        assert team.copies(team.word) == [0]
        return server.requests


def requests_of_sdk(service, requests, home):
    """What the SDK sends when it is given the arguments of those requests."""
    calls = [
        (r.method, r.path.removeprefix(service.prefix), r.query | r.body)
        for r in requests
    ]
    python = TOOLS / INSTALLED_IN[service] / "bin/python"
    with service() as server:
        command = [
            python,
            "-I",
            PROGRAMS / "sdk_replay.py",
            service.type,
            server.url,
            KEY,
        ]
        subprocess.run(
            command,
            input=json.dumps(calls).encode(),
            cwd=home,
            env=environment(home),
            check=True,
        )
        return (
            server.requests[1:] if service is Mem0Cloud else server.requests
        )  # Its client pings first.


@pytest.mark.parametrize("service", INSTALLED_IN, ids=lambda service: service.type)
def test_memo_sends_what_the_sdk_sends(service, tmp_path):
    ours = requests_of_memo(service, tmp_path)
    theirs = requests_of_sdk(service, ours, tmp_path)
    assert [(r.method, r.path, r.query) for r in ours] == [
        (r.method, r.path, r.query) for r in theirs
    ]
    for our, their in zip(ours, theirs):
        assert our.headers["Authorization"] == their.headers["Authorization"]
        assert (
            our.body.items() <= their.body.items()
        )  # An SDK may also spell out its defaults.
