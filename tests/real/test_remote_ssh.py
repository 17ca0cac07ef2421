"""`memo sync` through the real ssh, to a server on loopback with throw-away keys."""

import getpass
import os
import pty
import select
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.remote import Hub
from support.waiting import wait_until

SERVER_CONFIG = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/key.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
SetEnv HOME={folder}
"""
CLIENT_CONFIG = """
IdentityFile {folder}/key
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile {folder}/known_hosts
GlobalKnownHostsFile /dev/null
KexAlgorithms curve25519-sha256
"""


def keygen(*words):
    subprocess.run(["ssh-keygen", "-q", *words], check=True, capture_output=True)


class SshHub(Hub):
    def __init__(self, folder, launcher):
        super().__init__(folder, launcher)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}{self.path}"
        for name in ("host", "key"):
            keygen("-t", "ed25519", "-N", "", "-f", folder / name)
        host_key = (folder / "host.pub").read_text()
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {host_key}")
        for name, text in (("server", SERVER_CONFIG), ("client", CLIENT_CONFIG)):
            (folder / name).write_text(text.format(port=self.port, folder=folder))
        self.come_back()

    def __exit__(self, *error):
        super().__exit__(*error)
        self.go_down()

    def machine(self, name):
        peer = super().machine(name)
        peer.env["GIT_SSH_COMMAND"] = f"ssh -F {self.folder}/client"
        peer.sync = lambda *url: peer("sync", *url)  # with that variable
        return peer

    def is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def come_back(self):
        words = ["/usr/sbin/sshd", "-D", "-e", "-f", self.folder / "server"]
        self.server = subprocess.Popen(words)
        wait_until(self.is_up)

    def go_down(self):
        self.server.terminate()
        self.server.wait()

    def lock_key(self):
        keygen("-p", "-a", "1", "-P", "", "-N", "plumtree", "-f", self.folder / "key")


@pytest.fixture
def hub(tmp_path, launcher):
    with SshHub(tmp_path, launcher) as hub:
        yield hub


class Terminal:
    """A command on a terminal, which stays open after the command has ended."""

    def __init__(self, peer, *words):
        line = '"$@"; echo "ended with $?"; read line'
        self.shown = ""
        self.child, self.handle = pty.fork()
        if not self.child:
            os.execve(
                "/bin/sh", ["sh", "-c", line, "", peer.launcher, *words], peer.env
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        os.close(self.handle)
        os.waitpid(self.child, 0)

    def shows(self, text):
        while select.select([self.handle], [], [], 0)[0]:
            self.shown += os.read(self.handle, 4096).decode()
        return text in self.shown


def test_three_machines_race_and_one_erases(hub):
    peers = a, b, c = hub.join("a", "b", "c")
    for peer in peers:
        peer("note", f"from {peer.home.name}")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda peer: peer.sync(), peers))
    b.sync()
    old = hub.head()
    b.erase("from a")
    b.sync()
    assert not hub.holds("from a")
    hub.reset(old)
    assert hub.converge(b, c, a) == {"from b", "from c"}
    assert not any(each.holds("from a") for each in [hub, *peers])


def test_a_server_that_is_down_and_comes_back_empty(hub):
    (a,) = hub.join("a")
    hub.go_down()
    a.skip_the_minute()
    a("note", "herons")
    a.settle()
    status = a.json("status")["sync"]
    assert "Connection refused" in status["error"] and status["unsent"] == {"notes": 1}
    hub.empty()
    hub.come_back()
    a.skip_the_minute()
    a("wake")
    a.settle()
    assert hub.holds("herons") and a.json("status")["sync"]["error"] == ""


def test_the_short_form_of_an_address(hub):
    a = hub.machine("a")
    a.env["GIT_SSH_COMMAND"] += f" -p {hub.port}"
    address = f"{getpass.getuser()}@127.0.0.1:{hub.path}"
    assert f"Synced with {address}" in a("sync", address)


def test_a_kill_while_git_pushes(hub):
    (a,) = hub.join("a")
    a("note", "herons")
    a.before_next_push("kill -9 $PPID")
    assert a.run("sync").returncode
    a.settle()
    a("note", "egrets")
    a("sync")
    assert hub.holds("herons") and hub.holds("egrets")


@pytest.mark.parametrize("obstacle", ["Permission denied", "Host key verification"])
def test_the_background_asks_nothing(hub, obstacle):
    (a,) = hub.join("a")
    if obstacle == "Permission denied":
        hub.lock_key()
    else:
        (hub.folder / "known_hosts").unlink()
    asker = hub.folder / "asker"
    asker.write_text(f"#!/bin/sh\ntouch {hub.folder}/asked\n")
    asker.chmod(0o755)
    a.env |= {"SSH_ASKPASS": str(asker), "SSH_ASKPASS_REQUIRE": "force"}
    a.skip_the_minute()
    with Terminal(a, "note", "herons") as terminal:
        wait_until(a.state_file("sync-failure").exists)
        assert not terminal.shows("passphrase") and not terminal.shows("yes/no")
    assert obstacle in a.json("status")["sync"]["error"]
    assert not (hub.folder / "asked").exists()


def test_at_a_terminal_ssh_may_ask_for_a_passphrase(hub):
    (a,) = hub.join("a")
    hub.lock_key()
    with Terminal(a, "sync") as terminal:
        wait_until(lambda: terminal.shows("passphrase"))
        os.write(terminal.handle, b"plumtree\n")
        wait_until(lambda: terminal.shows("ended with 0"))


def test_a_password_in_the_address_is_not_printed(hub):
    a = hub.machine("a")
    said = a.fails("sync", hub.url.replace("@", ":quince@", 1))
    assert "git said" in said and "quince" not in said
    a.env["GIT_SSH_COMMAND"] += f" -p {hub.port}"
    said = a.fails("sync", f"ssh://ann:quince@127.0.0.1{hub.path}")
    assert "Permission denied" in said and "quince" not in said
