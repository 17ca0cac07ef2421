"""The provider contract on the real servers, and a big push killed again and again."""

import os
import signal

import pytest
from support.provider_contract import Contract, Relay, Team
from support.real import servers

pytestmark = pytest.mark.usefixtures("psql_on_path")

STARTERS = [
    servers.postgres,
    servers.claude_mem,
    servers.openviking,
    servers.memos,
    servers.mem0,
]


@pytest.fixture(scope="module", params=STARTERS, ids=lambda start: start.__name__)
def server(request):
    with request.param() as started:
        yield started


class TestRealServer(Contract):
    pass


def push_and_kill(team, machine, replies, rows):
    """Kill a push, psql and all, at its nth reply or once the table has `rows` rows."""
    seen = 0

    def kill_if_due():
        nonlocal seen
        seen += 1
        due = seen >= replies or len(team.server.texts(team.name)) >= rows
        if due:
            os.killpg(push.pid, signal.SIGKILL)
        return due

    team.relay.drop_reply = kill_if_due
    push = machine.start("provider", "push", "--history")
    output = push.communicate(timeout=120)
    assert push.returncode == -signal.SIGKILL, output


def test_ten_thousand_notes_pushed_through_twenty_kills_arrive_once_each(tmp_path):
    notes = [f"Shelf {number} holds crate {number * 7}" for number in range(10_000)]
    (tmp_path / "notes.txt").write_text(
        "".join(f"2026-06-01 {note}\n" for note in notes)
    )
    with servers.postgres() as server, Relay(server.url) as relay:
        team = Team(server, relay, tmp_path)
        ada = team.machine("ada")
        ada.run("import", str(tmp_path / "notes.txt"))
        team.join(ada)
        # Ten kills come between a commit and its reply, and ten at each step of a
        # connection in turn.
        for step in range(1, 11):
            push_and_kill(team, ada, replies=step, rows=step * 1000)
            push_and_kill(team, ada, replies=float("inf"), rows=step * 1000)
        relay.mend()
        ada.push("--history")
        assert sorted(server.texts(team.name)) == sorted(notes)
        assert ada.status()["backlog"] == 0
