"""Start the real memory servers on loopback.

Each gets an empty environment and a throw-away home. Each function is a context manager
that gives a `Server`, whose `texts(team)` reads the store without memo.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
from collections import namedtuple
from contextlib import contextmanager, suppress
from pathlib import Path

from support.paths import PROGRAMS, ROOT, TOOLS
from support.provider_fakes import DIMENSIONS, KEY, Models

POSTGRES = TOOLS / "postgres/bin"
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "MEM0_TELEMETRY": "false",
    "CLAUDE_MEM_TELEMETRY": "0",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}

Server = namedtuple("Server", "type url key texts")


def environment(home, **more):
    return {"HOME": str(home), "PATH": os.defpath, "LANG": "C.UTF-8", **OFFLINE, **more}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def call(url, body=None, key=KEY):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        url, data, {"Content-Type": "application/json", "X-API-Key": key}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request, timeout=60
    ) as reply:
        return json.load(reply)


def sql(url, query):
    """The rows of a one-column query."""
    query = f"select coalesce(json_agg(value), '[]') from ({query}) as found(value)"
    command = [POSTGRES / "psql", "-XAt", "-d", url, "-c", query]
    return json.loads(
        subprocess.check_output(command, env={"PGCLIENTENCODING": "UTF8"})
    )


@contextmanager
def folder():
    with tempfile.TemporaryDirectory(prefix="memo-server-") as path:
        yield Path(path)


@contextmanager
def running(command, home, ready, stop=signal.SIGKILL, user=None, **env):
    """Run a program during the block, which starts once `ready()` no longer raises."""
    log = home / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=home,
            env=environment(home, **env),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            user=user,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 240
        while True:
            with suppress(OSError, subprocess.CalledProcessError):
                ready()
                break
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(
                    f"{command[0]} did not start:\n{log.read_text()[-4000:]}"
                )
            time.sleep(0.2)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, stop)
        process.wait()


@contextmanager
def postgres():
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None
    url = f"postgresql://memo@127.0.0.1:{port}/postgres"

    def texts(team):
        made = sql(url, "select 1 from pg_tables where tablename = 'memo'")
        return sql(url, "select body from memo") if made else []

    with folder() as home:
        if user:
            shutil.chown(home, user)
        create = [
            POSTGRES / "initdb",
            "-D",
            "data",
            "-U",
            "memo",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.check_output(create, cwd=home, env=environment(home), user=user)
        rules = "host all memo 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 md5\n"
        (home / "data/pg_hba.conf").write_text(rules)  # Other roles need a password.
        command = [
            POSTGRES / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-k",
            "",
        ]
        ready = [POSTGRES / "pg_isready", "-q", "-d", url]
        with running(
            command,
            home,
            lambda: subprocess.check_call(ready, env={}),
            signal.SIGQUIT,
            user,
        ):
            yield Server("postgres", url, None, texts)


@contextmanager
def claude_mem():
    port, modules = free_port(), TOOLS / "claude-mem/node_modules"
    url = f"http://127.0.0.1:{port}"
    bun = min(modules.glob("@oven/bun-linux-*/bin/bun"))
    command = [
        bun,
        modules / "claude-mem/plugin/scripts/worker-service.cjs",
        "--daemon",
    ]
    env = {
        "CLAUDE_MEM_WORKER_PORT": str(port),
        "CLAUDE_MEM_CHROMA_ENABLED": "false",
        "CLAUDE_MEM_TRANSCRIPTS_ENABLED": "false",
    }

    def texts(team):
        return [
            item["narrative"]
            for item in call(f"{url}/api/observations?limit=100")["items"]
        ]

    with (
        folder() as home,
        running(command, home, lambda: call(f"{url}/api/readiness"), **env),
    ):
        yield Server("claude-mem", url, None, texts)


@contextmanager
def openviking():
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with folder() as home, Models() as models:
        model = {
            "provider": "openai",
            "api_base": models.url,
            "api_key": "x",
            "model": "m",
        }
        config = {
            "storage": {"workspace": str(home / "data")},
            "server": {"host": "127.0.0.1", "port": port, "root_api_key": KEY},
            "embedding": {"dense": {**model, "dimension": DIMENSIONS}},
            "vlm": model,
        }
        (home / "ov.conf").write_text(json.dumps(config))
        command = [TOOLS / "openviking/bin/openviking-server", "--config", "ov.conf"]
        with running(command, home, lambda: call(f"{url}/health")):
            account = call(
                f"{url}/api/v1/admin/accounts",
                {"account_id": "tests", "admin_user_id": "ada"},
            )
            key = account["result"]["user_key"]

            def texts(team):
                query = {"query": "any", "limit": 200, "level": 2, "read_content": True}
                found = call(f"{url}/api/v1/search/find", query, key)["result"]
                return [
                    hit.get("content") or ""
                    for hit in found["resources"] + found["memories"]
                ]

            yield Server("openviking", url, key, texts)


@contextmanager
def memos():
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with folder() as home, Models() as models, postgres() as store:
        env = {
            "GRAPH_DB_BACKEND": "postgres",
            "POSTGRES_HOST": "127.0.0.1",
            "POSTGRES_PORT": str(urllib.parse.urlsplit(store.url).port),
            "POSTGRES_DB": "postgres",
            "EMBEDDING_DIMENSION": str(DIMENSIONS),
            "MOS_EMBEDDER_BACKEND": "universal_api",
            "ENABLE_INTERNET": "false",
            **dict.fromkeys(["POSTGRES_USER", "POSTGRES_PASSWORD"], "memo"),
            **dict.fromkeys(
                ["MOS_EMBEDDER_API_BASE", "OPENAI_API_BASE", "MEMRADER_API_BASE"],
                models.url,
            ),
            **dict.fromkeys(
                ["OPENAI_API_KEY", "MOS_EMBEDDER_MODEL", "MEMRADER_MODEL"], "x"
            ),
            **dict.fromkeys(
                ["MOS_RERANKER_BACKEND", "MOS_FEEDBACK_RERANKER_BACKEND"],
                "cosine_local",
            ),
            **dict.fromkeys(["MEMOS_BASE_PATH", "FILE_LOCAL_PATH"], str(home)),
        }

        def texts(team):
            return sql(store.url, "select memory from memos.memories")

        command = [TOOLS / "memos/bin/python", PROGRAMS / "memos_server.py", port]
        with running(command, home, lambda: call(f"{url}/health"), **env):
            yield Server("memos", url, None, texts)


@contextmanager
def mem0():
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    def texts(team):
        return [
            item["memory"]
            for item in call(f"{url}/memories?user_id={team}&top_k=1000")["results"]
        ]

    with folder() as home, Models() as models:
        env = {
            "OPENAI_API_KEY": "x",
            "OPENAI_BASE_URL": models.url,
            "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}",
        }
        command = [TOOLS / "mem0/bin/python", PROGRAMS / "mem0_server.py", port]
        with running(command, home, lambda: texts("nobody"), **env):
            yield Server("mem0", url, KEY, texts)
