"""The one contract that every provider type meets, as far as its API allows.

A test class inherits `Contract` and supplies a `server` fixture with `type`, `url`,
`key` and `texts(team)`. memo is driven only through its command line, and reaches the
server through a relay that tests can break.
"""

import json
import os
import re
import select
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import uuid
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from support.paths import ROOT
from support.provider_fakes import Paxm

MEMO = ROOT / "memo.py"

REWORDS_AND_DROPS_ORIGIN = {"memos-cloud"}
SCOPE_IS_ONLY_A_LABEL = {"claude-mem"}


class Relay(socketserver.ThreadingTCPServer):
    """A TCP relay on loopback.

    It hangs up at once while `down`, and on a reply if `drop_reply()`.
    """

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.port = urlsplit(url).port, self.server_address[1]
        self.url = url.replace(f":{self.target}", f":{self.port}")
        self.mend()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def mend(self):
        self.down, self.drop_reply = False, lambda: False

    def finish_request(self, client, _address):
        if self.down:
            return
        with (
            suppress(ConnectionError),
            socket.create_connection(("127.0.0.1", self.target)) as server,
        ):
            while True:
                for source in select.select([client, server], [], [])[0]:
                    data = source.recv(1 << 16)
                    if not data or (source is server and self.drop_reply()):
                        return
                    (client if source is server else server).sendall(data)


class Machine:
    """One person's computer: a home folder with a memory of its own."""

    def __init__(self, home):
        self.home = home
        home.mkdir()
        self.run("init")

    def start(self, *args, **env):
        return subprocess.Popen(
            [sys.executable, str(MEMO), *args],
            cwd=self.home,
            env={
                "HOME": str(self.home),
                "PATH": os.environ["PATH"],
                "PYTHONUTF8": "1",
                **env,
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        )

    def run(self, *args, succeeds=True, **env):
        """The output of a command. With `succeeds=None`, any exit status will do."""
        process = self.start(*args, **env)
        output, errors = process.communicate(timeout=120)
        assert "Traceback" not in errors, errors
        assert succeeds in (None, process.returncode == 0), f"{args}: {output}{errors}"
        return output

    def note(self, text, *options, **env):
        return re.match(r"Saved as #(\S+)\.", self.run("note", text, *options, **env))[
            1
        ]

    def push(self, *options, succeeds=True):
        self.run("provider", "push", *options, succeeds=succeeds)

    def search(self, words):
        return json.loads(self.run("search", words, "--json"))

    def status(self):
        (status,) = json.loads(self.run("provider", "list", "--json"))["providers"]
        return status


class Team:
    """People who share a scope at a provider. No other test's notes hold `word`."""

    def __init__(self, server, relay, folder):
        self.server, self.relay, self.folder = server, relay, folder
        self.word = f"zebra{uuid.uuid4().hex[:6]}"
        self.name = f"team-{uuid.uuid4().hex[:6]}"

    def machine(self, user):
        return Machine(self.folder / user)

    def join(self, machine, team=None):
        if self.server.type == "jsonrpc":
            settings = [
                f"command={Paxm.write_plugin(machine.home / 'plugin', self.relay.port)}"
            ]
        else:
            settings = [f"url={self.relay.url}"] + (
                [f"key={self.server.key}"] if self.server.key else []
            )
        settings += [
            f"user={machine.home.name}",
            f"team={team or self.name}",
            "timeout=30",
        ]
        machine.run("provider", "add", "shared", self.server.type, *settings)
        return machine

    def member(self, user):
        return self.join(self.machine(user))

    def copies(self, *texts):
        """How many times the server holds each text."""
        stored = self.server.texts(self.name)
        return [sum(text in copy for copy in stored) for text in texts]

    def hits(self, machine, words=None):
        """The team's notes that a search brings from the provider."""
        found = machine.search(words or self.word)
        assert not found["failed"]
        return [
            hit
            for hit in found["hits"]
            if hit["source"] == "shared" and self.word in hit["text"]
        ]


class Contract:
    @pytest.fixture
    def team(self, server, tmp_path):
        with Relay(server.url) as relay:
            yield Team(server, relay, tmp_path)

    def test_a_note_is_stored_once_and_whole(self, team):
        ada = team.member("ada")
        text = (
            f'{team.word} isn\'t "plain"; C:\\new 100% -- café 日本語 🙂\n'
            "\\. and a second line"
        )
        ada.note(text)
        ada.push()
        ada.push()
        assert team.copies(text) == [1]
        status = ada.status()
        assert (status["name"], status["type"], status["healthy"]) == (
            "shared",
            team.server.type,
            True,
        )
        assert (status["backlog"], status["refused"]) == (0, 0)

    def test_a_teammate_finds_it_with_a_plain_question(self, team):
        ada, text = (
            team.member("ada"),
            f"The {team.word} deploy will need a Blue lantern",
        )
        ada.note(text)
        ada.push()
        (hit,) = team.hits(team.member("bob"), f"Which lantern does {team.word} need?")
        assert (
            text in hit["text"]
            if team.server.type in REWORDS_AND_DROPS_ORIGIN
            else hit["text"] == text
        )

    def test_its_origin_comes_back(self, team):
        if team.server.type in REWORDS_AND_DROPS_ORIGIN:
            pytest.skip("the API returns no metadata")
        ada = team.member("Ada")
        ada.note(f"{team.word} ships on Fridays", CLAUDE_CODE_SESSION_ID="Ses_1aB")
        ada.push()
        (hit,) = team.hits(team.member("bob"))
        assert [hit["origin"][part] for part in ("user", "agent", "session")] == [
            "Ada",
            "claude",
            "Ses_1aB",
        ]

    def test_another_team_does_not_find_it(self, team):
        if team.server.type in SCOPE_IS_ONLY_A_LABEL:
            pytest.skip("the API has no teams")
        ada = team.member("ada")
        ada.note(f"{team.word} ships on Fridays")
        ada.push()
        assert team.hits(team.join(team.machine("eve"), team="strangers")) == []

    def test_older_notes_go_only_on_request(self, team):
        ada, old, new = (
            team.machine("ada"),
            f"{team.word} began in June",
            f"{team.word} ships on Fridays",
        )
        ada.note(old)
        team.join(ada).note(new)
        ada.push()
        assert team.copies(old, new) == [0, 1]
        ada.push("--history")
        assert team.copies(old, new) == [1, 1]

    def test_a_correction_replaces_the_remote_copy(self, team):
        ada, old, new = (
            team.member("ada"),
            f"{team.word} uses port 80",
            f"{team.word} moved to port 443",
        )
        note = ada.note(old)
        ada.push()
        ada.note(new, "--replaces", note)
        ada.push()
        assert team.copies(old, new) == [0, 1]
        (hit,) = team.hits(team.member("bob"))
        assert new in hit["text"]

    def test_a_restored_note_is_stored_again(self, team):
        ada, old = team.member("ada"), f"{team.word} uses port 80"
        note = ada.note(old)
        ada.push()
        ada.note(f"{team.word} moved to port 443", "--replaces", note)
        ada.push()
        assert team.copies(old) == [0]
        ada.run("restore", note)
        ada.push()
        assert team.copies(old) == [1]
        assert any(old in hit["text"] for hit in team.hits(team.member("bob")))

    def test_erase_deletes_that_note_and_no_other(self, team):
        ada, gone, kept = (
            team.member("ada"),
            f"{team.word} was a mistake",
            f"{team.word} is worth keeping",
        )
        note = ada.note(gone)
        ada.note(kept)
        ada.push()
        assert team.copies(gone, kept) == [1, 1]
        ada.run("erase", note, "--yes")
        ada.push()
        assert team.copies(gone, kept) == [0, 1]
        (hit,) = team.hits(team.member("bob"))
        assert kept in hit["text"]

    def test_a_synced_machine_doubles_nothing_and_can_erase(self, team):
        desk, gone, kept = (
            team.member("desk"),
            f"{team.word} was a mistake",
            f"{team.word} is worth keeping",
        )
        note = desk.note(gone)
        desk.note(kept)
        desk.push()
        laptop = team.machine("laptop")
        shutil.copytree(
            desk.home / ".memo/memory", laptop.home / ".memo/memory", dirs_exist_ok=True
        )
        team.join(laptop).push("--history")
        assert team.copies(gone, kept) == [1, 1]
        laptop.run("erase", note, "--yes")
        laptop.push()
        assert team.copies(gone, kept) == [0, 1]

    def test_an_outage_is_reported_and_then_made_good(self, team):
        team.relay.down = True
        ada, texts = (
            team.member("ada"),
            [f"{team.word} came first", f"{team.word} followed later"],
        )
        for text in texts:
            ada.note(text)
        ada.push(succeeds=False)
        status, found = ada.status(), ada.search(team.word)
        assert (status["healthy"], status["backlog"], status["refused"]) == (
            False,
            2,
            0,
        )
        assert status["error"] and list(found["failed"]) == ["shared"]
        assert [hit["source"] for hit in found["hits"]] == ["local", "local"]
        assert team.copies(*texts) == [0, 0]

        team.relay.mend()
        ada.push()
        status = ada.status()
        assert (status["healthy"], status["backlog"]) == (True, 0)
        assert team.copies(*texts) == [1, 1]

    def test_a_write_whose_reply_was_lost_is_not_doubled(self, team):
        ada, text = team.member("ada"), f"{team.word} arrived unacknowledged"
        team.relay.drop_reply = lambda: team.copies(text) != [0]
        ada.note(text)
        ada.push(succeeds=None)
        team.relay.mend()
        ada.push()
        assert team.copies(text) == [1]
