"""What a PostgreSQL URL asks for is what happens. The real server here has no TLS."""

import os
import subprocess
import sys
import uuid

import pytest
from support.providers import report
from support.real import servers

pytestmark = pytest.mark.usefixtures("psql_on_path")

NOTE = "The walrus never deploys on Fridays"

# The pinned build of PostgreSQL has no translations. So this stands in for psql: it
# runs the real one, and rewords its complaints as a German server would.
GERMAN_PSQL = """#!{python} -IS
import re, subprocess, sys
done = subprocess.run([{psql!r}, *sys.argv[1:]], stderr=subprocess.PIPE)
text = done.stderr.decode()
text = re.sub('relation "(.*)" does not exist', r"Relation »\\1« existiert nicht", text)
text = text.replace("ERROR:", "FEHLER:").replace("NOTICE:", "HINWEIS:")
sys.stderr.buffer.write(text.encode())
sys.exit(done.returncode)
"""


@pytest.fixture(scope="module")
def server():
    with servers.postgres() as started:
        yield started


def execute(url, statement):
    command = [servers.POSTGRES / "psql", "-Xq", "-d", url, "-c", statement]
    subprocess.run(command, env={}, check=True)


def new_database(server):
    name = f"db{uuid.uuid4().hex[:8]}"
    execute(server.url, f"create database {name}")
    return f"{server.url.rpartition('/')[0]}/{name}"


@pytest.fixture
def url(server):
    return new_database(server)


def stored(url):
    made = servers.sql(url, "select 1 from pg_tables where tablename = 'memo'")
    return servers.sql(url, "select body from memo") if made else []


def new_role(url):
    """The URL for a new role, without its password, which is `s3@cr+t`."""
    role = f"role{uuid.uuid4().hex[:8]}"
    execute(url, f"create role {role} login password 's3@cr+t'")
    return role, url.replace("//memo@", f"//{role}@")


def add(m, url, *options):
    m("provider", "add", "db", "postgres", f"url={url}", "timeout=30", *options)
    return m


def send(m, url, *options):
    """Push one note, with no delivery in the background. Returns the process."""
    m("note", NOTE)
    return add(m, url, *options).run("provider", "push", "--history")


@pytest.mark.parametrize(
    "query",
    ["ssl=true", "sslmode=require", "channel_binding=require", "sslmoed=require"],
)
def test_a_url_that_psql_refuses_stores_nothing_and_is_reported(m, url, query):
    assert send(m, f"{url}?{query}").returncode != 0
    assert stored(url) == []
    status = report(m)
    assert (status["healthy"], status["backlog"]) == (False, 1) and status["error"]
    assert list(m.json("search", "walrus")["failed"]) == ["db"]


def test_dbname_chooses_the_database(m, server, url):
    other = new_database(server)
    assert send(m, f"{url}?dbname={other.rpartition('/')[2]}").returncode == 0
    assert (stored(url), stored(other)) == ([], [NOTE])


def test_other_parameters_reach_the_server(m, url):
    execute(url, "create schema notes")
    query = "application_name=memo&options=-c%20search_path%3Dnotes"
    assert send(m, f"{url}?{query}").returncode == 0
    assert servers.sql(url, "select body from notes.memo") == [NOTE]


@pytest.mark.parametrize("way", ["user", "query", "key_env"])
def test_a_password_opens_the_database_however_it_is_given(m, url, way):
    role, bare = new_role(url)
    execute(url, f"grant create on schema public to {role}")
    m.env["DB_KEY"] = "s3@cr+t"
    words = {
        "user": [bare.replace("@", ":s3%40cr+t@")],
        "query": [f"{bare}?password=s3%40cr+t&sslmode=disable"],
        "key_env": [bare, "key_env=DB_KEY"],
    }
    assert send(m, *words[way]).returncode == 0
    assert stored(url) == [NOTE]


@pytest.mark.parametrize("query", ["", "&colour=red", "&broken", "&a=%zz"])
def test_a_failure_does_not_show_the_password(m, url, query):
    _, bare = new_role(url)
    done = send(m, f"{bare}?password=open-sesame{query}")
    assert done.returncode != 0
    assert "sesame" not in done.stdout + done.stderr + m("provider", "list")


def test_a_role_that_may_connect_but_not_write_is_not_healthy(m, url):
    role, bare = new_role(url)
    assert send(m, bare, "key=s3@cr+t").returncode != 0
    assert report(m)["healthy"] is False
    execute(url, f"grant create on schema public to {role}")
    m("provider", "push")
    assert (report(m)["healthy"], stored(url)) == (True, [NOTE])


def test_german_messages_stop_nothing(machine, url, tmp_path, monkeypatch):
    psql = tmp_path / "german/psql"
    psql.parent.mkdir()
    real = str(servers.POSTGRES / "psql")
    psql.write_text(GERMAN_PSQL.format(python=sys.executable, psql=real), "utf-8")
    psql.chmod(0o700)
    monkeypatch.setenv("PATH", str(psql.parent), prepend=os.pathsep)
    ada, bob = machine("ada"), add(machine("bob"), url)
    assert not bob.json("search", "walrus")["failed"]  # There is no table yet.
    assert send(ada, url).returncode == 0
    assert (stored(url), report(ada)["healthy"]) == ([NOTE], True)
    assert [hit["text"] for hit in bob.json("search", "walrus")["hits"]] == [NOTE]
