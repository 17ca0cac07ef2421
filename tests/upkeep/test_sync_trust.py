"""What sync refuses, what it never runs, and what it never sends or prints."""

import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.files import contents
from support.remote import git

PASSWORD = "plumtree"


@pytest.fixture
def server(hub):
    """The host and port at which the hub can be read, with the password."""
    right = "Basic " + base64.b64encode(f"ann:{PASSWORD}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == right:
                return self.answer_as_git()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="hub"')
            self.end_headers()

        do_POST = do_GET

        def answer_as_git(self):
            """git's own server is told of no user, so it takes no push."""
            path, _, query = self.path.partition("?")
            env = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(hub.folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            }
            request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = subprocess.run(
                ["git", "http-backend"], input=request, env=env, capture_output=True
            ).stdout
            is_refusal = answer.startswith(b"Status: ")
            self.send_response(int(answer.split()[1]) if is_refusal else 200)
            self.flush_headers()
            self.wfile.write(answer)

        def log_message(self, *words):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def telltale(hub):
    """A program that leaves the file `ran` behind."""
    path = hub.folder / "telltale"
    path.write_text(f"#!/bin/sh\ntouch {hub.folder}/ran\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("ref", ["refs/heads/main", "refs/tags/v1", "refs/heads/memo"])
def test_a_remote_that_holds_something_else_is_refused(hub, ref):
    a = hub.machine("a")
    a("note", "herons")
    work = a.repository("work")
    a.git(work, "commit", "--allow-empty", "-m", "Start")
    a.git(work, "push", hub.url, f"HEAD:{ref}")
    before = contents(hub.path)
    assert "which memo did not make" in a.fails("sync", hub.url)
    assert contents(hub.path) == before
    assert a.copies() == [] and "sync" not in a.json("status")


def test_a_commit_that_someone_adds_later_is_not_rewritten(hub):
    (a,) = hub.join("a")
    a("note", "herons")
    work = hub.checkout(a)
    a.git(work, "commit", "--allow-empty", "-m", "Mine")
    a.git(work, "push")
    before = contents(hub.path)
    a.erase("herons")
    assert "which memo did not make" in a.fails("sync")
    assert contents(hub.path) == before


def amend(hub, peer, files):
    """Put files into the remote's commit, as another release of memo might."""
    work = hub.checkout(peer)
    for name, text in files.items():
        (work / name).parent.mkdir(exist_ok=True)
        (work / name).write_text(text)
    peer.git(work, "add", "-A")
    peer.git(work, "commit", "--amend", "--no-edit")
    peer.git(work, "push", "--force")


def test_a_newer_format_is_refused_and_nothing_changes(hub):
    (a,) = hub.join("a")
    amend(hub, a, {"format.txt": "memo format 99\n", "config": "WAKE_LINES = 9\n"})
    a("note", "herons")
    before = contents(hub.path), contents(a.memory)
    assert "from a newer memo" in a.fails("sync")
    assert (contents(hub.path), contents(a.memory)) == before


def test_files_of_an_unknown_kind_stay_in_the_remote_only(hub):
    (a,) = hub.join("a")
    amend(hub, a, {"global/later-1.txt": "x", "hooks/pre-push": "x"})
    a("note", "herons")
    hub.converge(a)
    assert {"global/later-1.txt", "hooks/pre-push"} < set(hub.paths())
    assert not list(a.memory.rglob("later-*")) and not (a.memory / "hooks").exists()


def test_a_remote_that_a_sandbox_could_write_is_refused(hub):
    a = hub.machine("a")
    for folder in (a.memory, a.state):
        git(folder / "hub.git", "init", "--bare")
        assert "must lie outside" in a.fails("sync", folder / "hub.git")


def test_gits_files_in_the_memory_run_nothing_and_are_not_sent(hub):
    (a,) = hub.join("a")
    a("note", "herons")
    program = telltale(hub)
    a.git(a.memory, "init")
    for name in ("core.fsmonitor", "filter.x.clean", "remote.origin.receivepack"):
        a.git(a.memory, "config", name, program)
    (a.memory / ".git/hooks").mkdir(exist_ok=True)
    for name in ("pre-commit", "pre-push", "reference-transaction"):
        (a.memory / ".git/hooks" / name).symlink_to(program)
    (a.memory / ".gitattributes").write_text("* filter=x\n")
    (a.memory / ".gitignore").write_text("*\n")
    (a.memory / "global/diary.txt").write_text("not memo's")
    a("sync", cwd=a.memory)
    assert not (hub.folder / "ran").exists() and hub.holds("herons")
    assert all(p == "format.txt" or "/notes-" in p for p in hub.paths()), hub.paths()


@pytest.mark.parametrize(
    "name", ["config", "global/notes-1.txt", "global/tree-1.txt", "project-x"]
)
def test_a_link_in_the_memory_sends_nothing(hub, name):
    a, b = hub.join("a", "b")
    b("config", "WAKE_LINES=50")
    b("sync")
    a("note", "herons")
    a.erase("herons")
    private = hub.folder / "private/notes-1.txt"
    private.parent.mkdir()
    text = "door = Zanzibar\nand a line that is longer than a seal\n"
    private.write_text(text)
    (a.memory / name).symlink_to(private.parent if name == "project-x" else private)
    a("sync")
    assert not hub.holds("Zanzibar") and private.read_text() == text


def test_the_variables_of_a_git_hook_lead_nowhere(hub):
    a = hub.machine("a")
    a("note", "herons")
    work = a.repository("work")
    before = contents(work)
    env = {
        "GIT_DIR": f"{work}/.git",
        "GIT_WORK_TREE": str(work),
        "GIT_INDEX_FILE": f"{work}/.git/index",
        "GIT_OBJECT_DIRECTORY": f"{work}/.git/objects",
        "GIT_CONFIG": f"{work}/.git/config",
    }
    a("sync", hub.url, env=env)
    assert hub.holds("herons") and contents(work) == before


@pytest.mark.parametrize(
    "url",
    [
        "http://ann:quince@{}/hub.git",
        "http://quince@{}/hub.git",
        "http://ann:quince%40quince@{}/hub.git",
        "http://{}/hub.git?key=quince",
    ],
)
def test_credentials_that_fail_are_not_printed_or_kept(hub, server, url):
    a = hub.machine("a")
    said = a.fails("sync", url.format(server))
    assert server in said and "quince" not in said and not a.holds("quince")


def test_credentials_that_work_are_only_in_gits_own_config(hub, server):
    hub.join("a")
    b = hub.machine("b")
    said = b("sync", f"http://ann:{PASSWORD}@{server}/hub.git")
    b("note", "herons")
    said += b.fails("sync")  # the server takes no push
    said += b("status") + b("status", "--json") + b.run("doctor").stdout
    assert server in said and PASSWORD not in said
    assert b.files_holding(PASSWORD) == [b.copies()[0] / "config"]
    assert b.copies()[0].stat().st_mode & 0o077 == 0


def test_a_mistyped_password_does_not_replace_the_one_that_works(hub, server):
    hub.join("a")
    b = hub.machine("b")
    b("sync", f"http://ann:{PASSWORD}@{server}/hub.git")
    b.fails("sync", f"http://ann:quince@{server}/hub.git")
    b("sync")


def test_a_server_that_wants_a_password_causes_no_prompt(hub, server):
    (a,) = hub.join("a")
    program = str(telltale(hub))
    a.git(a.home, "config", "--global", f"url.http://{server}/.insteadOf", hub.url)
    a.git(a.home, "config", "--global", "core.askPass", program)
    a.skip_the_minute()
    a("note", "herons", env={"GIT_ASKPASS": program, "SSH_ASKPASS": program})
    a.settle()
    assert "prompts disabled" in a.json("status")["sync"]["error"]
    assert not (hub.folder / "ran").exists()
