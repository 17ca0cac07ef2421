"""Seeded Claude Code transcripts, and how long it takes to make them searchable.

To keep a corpus, run `python3 tests/bench/transcripts.py HOME`.
"""

import argparse
import datetime
import json
import re
import subprocess
import uuid
from collections import Counter
from pathlib import Path

from bm25 import STOP_WORDS
from corpus import RARE, Prose
from harness import Home, Run, disk, mb, middle, ms, race, ratio, row, table

SIZE = 105_000_000
PROJECTS = ("billing", "gateway", "storefront", "ledger", "mobile", "dotfiles")
COMMON = """file test function error change run code line value return type check
call fix add update config user request response data build import module method
class path string list case failing passes missing default server client query cache
handler schema token branch commit version database migration timeout retry""".split()
CODE = (
    "def {0}_{1}({2}, {3}=None):",
    "    {0} = self.{1}.{2}({3}, {n})",
    "    if {0} is None or not {1}.{2}:",
    '        raise ValueError(f"{0} {1} {{{2}}}")',
    "    return [{0}.{1} for {0} in {2}_{3}]",
    "from {0}.{1} import {2}, {3}",
    "    # {0} {1} {2} {3}",
    "",
)
OUTPUT = (
    "tests/test_{0}.py::test_{1}_{2} PASSED",
    "src/{0}/{1}.py:{n}: warning: {2} {3} — unused",
    '  File "src/{0}/{1}.py", line {n}, in {2}_{3}',
    "{hash} {0} {1} {2} {3}",
)


class Conversation:
    """One transcript's rows. `tally` counts its messages and its bytes by kind."""

    def __init__(self, prose, cwd, now, tally):
        self.prose, self.random = prose, prose.random
        self.cwd, self.now, self.tally = str(cwd), now, tally
        self.id, self.parent, self.prompt_id = self.uuid(), None, None
        self.lines = []

    def uuid(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def token(self, digits):
        return f"{self.random.getrandbits(4 * digits):0{digits}x}"

    def words(self, count):
        prose = self.prose
        return self.random.choices(prose.words, cum_weights=prose.weights, k=count)

    def about(self, median):
        """A count with a long tail, as the lengths of messages and files have."""
        return 1 + min(int(median * self.random.lognormvariate(0, 0.9)), 20 * median)

    def fill(self, templates, count):
        return "\n".join(
            template.format(
                *self.words(4), n=self.random.randrange(900), hash=self.token(7)
            )
            for template in self.random.choices(templates, k=count)
        )

    def sentences(self, count):
        return " ".join(f"{self.prose.line().capitalize()}." for _ in range(count))

    def path(self):
        return "{}/src/{}/{}.py".format(self.cwd, *self.words(2))

    def write(self, fields):
        line = json.dumps(fields, ensure_ascii=False, separators=(",", ":")) + "\n"
        self.lines.append(line.encode())
        self.tally["bytes"] += len(self.lines[-1])
        if "toolUseResult" in fields:
            self.tally["tool bytes"] += len(self.lines[-1])

    def add(self, **fields):
        self.now += datetime.timedelta(milliseconds=self.about(4000))
        parent, self.parent = self.parent, self.uuid()
        self.write(
            {
                "parentUuid": parent,
                "isSidechain": False,
                **fields,
                "uuid": self.parent,
                "timestamp": self.now.isoformat(timespec="milliseconds") + "Z",
                "userType": "external",
                "entrypoint": "cli",
                "cwd": self.cwd,
                "sessionId": self.id,
                "version": "2.1.358",
                "gitBranch": "main",
            }
        )

    def user(self, content, **fields):
        message = {"role": "user", "content": content}
        self.add(promptId=self.prompt_id, type="user", message=message, **fields)

    def assistant(self, *blocks):
        """One reply: a row to each block, all with the same id and usage."""
        created, name, request = self.about(900), self.token(24), self.token(24)
        usage = {
            "input_tokens": self.about(5),
            "cache_creation_input_tokens": created,
            "cache_read_input_tokens": self.about(40_000),
            "output_tokens": self.about(200),
            "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
            "service_tier": "standard",
            "cache_creation": {
                "ephemeral_1h_input_tokens": 0,
                "ephemeral_5m_input_tokens": created,
            },
        }
        calls = blocks[-1]["type"] == "tool_use"
        for block in blocks:
            message = {
                "id": f"msg_{name}",
                "type": "message",
                "role": "assistant",
                "model": "claude-sonnet-4-5",
                "content": [block],
                "stop_reason": "tool_use" if calls else "end_turn",
                "usage": usage,
            }
            self.add(message=message, requestId=f"req_{request}", type="assistant")

    def said(self, text):
        self.tally["messages"] += 1
        self.tally["text bytes"] += len(text.encode())
        return text

    def tool(self):
        """A tool's name, input, result for the model, and result for the screen."""
        name = self.random.choice(("Read", "Read", "Bash", "Bash", "Edit"))
        if name == "Bash":
            output = self.fill(OUTPUT, self.about(18))
            command = "pytest -q tests/test_{}.py -k {}".format(*self.words(2))
            given = {"command": command, "description": self.prose.line(5)}
            shown = {"stdout": output, "stderr": "", "interrupted": False}
            return name, given, output, shown
        path = self.path()
        if name == "Edit":
            old, new = (self.fill(CODE, self.about(5)) for _ in range(2))
            given = {"file_path": path, "old_string": old, "new_string": new}
            shown = {"filePath": path, "oldString": old, "newString": new}
            return name, given, f"The file {path} has been updated.", shown
        code = self.fill(CODE, count := self.about(42))
        output = "\n".join(
            f"{number:6}→{line}" for number, line in enumerate(code.split("\n"), 1)
        )
        file = {"filePath": path, "content": code, "numLines": count, "startLine": 1}
        return name, {"file_path": path}, output, {"type": "text", "file": file}

    def step(self):
        blocks, call = [], f"toolu_{self.token(24)}"
        if self.random.random() < 0.3:
            thought, signature = self.sentences(self.about(2)), self.token(400)
            blocks += [
                {"type": "thinking", "thinking": thought, "signature": signature}
            ]
        if self.random.random() < 0.5:
            blocks += [{"type": "text", "text": self.said(self.sentences(1))}]
        name, given, output, shown = self.tool()
        use = {"type": "tool_use", "id": call, "name": name, "input": given}
        self.assistant(*blocks, use)
        result = {"tool_use_id": call, "type": "tool_result", "content": output}
        self.user([result], toolUseResult=shown, sourceToolAssistantUUID=self.parent)

    def exchange(self, prompt=None):
        self.prompt_id = self.uuid()
        snapshot = {"messageId": self.prompt_id, "trackedFileBackups": {}}
        self.write({"type": "file-history-snapshot", "snapshot": snapshot})
        prompt = prompt or self.sentences(self.about(1))
        self.user(self.said(prompt), permissionMode="default")
        for _ in range(self.about(3) - 1):
            self.step()
        parts = [self.sentences(self.about(1)) for _ in range(self.about(2))]
        if self.random.random() < 0.3:
            parts.insert(1, f"```python\n{self.fill(CODE, self.about(8))}\n```")
        self.assistant({"type": "text", "text": self.said("\n\n".join(parts))})
        self.add(type="system", subtype="turn_duration", durationMs=self.about(30_000))


def write_corpus(home, size=SIZE):
    """Fill a home with projects and their transcripts. Returns the tally."""
    prose, tally = Prose([*sorted(STOP_WORDS), *COMMON]), Counter()
    now = datetime.datetime(2026, 1, 5, 9)
    projects = [home / "code" / name for name in PROJECTS]
    shares = [1 / rank for rank in range(1, len(projects) + 1)]
    for cwd in projects:
        subprocess.run(["git", "init", "--quiet", cwd], check=True)
    while tally["bytes"] < size:
        (cwd,) = prose.random.choices(projects, shares)
        talk = Conversation(prose, cwd, now, tally)
        talk.exchange(None if tally["files"] else RARE)
        for _ in range(talk.about(12)):
            if tally["bytes"] < size:
                talk.exchange()
        folder = home / ".claude" / "projects" / re.sub("[^A-Za-z0-9]", "-", str(cwd))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{talk.id}.jsonl").write_bytes(b"".join(talk.lines))
        tally["files"] += 1
        now = talk.now + datetime.timedelta(hours=talk.about(6))
    return tally


def describe(tally):
    return (
        f"{mb(tally['bytes'])} MB in {tally['files']} files and {len(PROJECTS)} "
        f"projects. Tool results are {tally['tool bytes'] / tally['bytes']:.0%} of it, "
        f"and the text of {tally['messages']:,} messages is "
        f"{mb(tally['text bytes'])} MB."
    )


def check_found(program, search):
    """A program that read nothing would otherwise pass for a fast one."""
    if "5434" not in search.output:
        raise RuntimeError(f"{program} did not find the first prompt: {search.output}")


def run(bench):
    print("\n## Transcripts", flush=True)
    source = bench.folder()
    tally = write_corpus(source, SIZE * min(bench.options.sizes[-1], 10**5) // 10**5)
    steps, sizes = [], {}

    def fresh_home():
        home = Home(bench)
        (home.path / ".claude").symlink_to(source / ".claude")
        return home

    def ours():
        home = fresh_home()
        runs = home("backfill", "claude"), home("index", "--all")
        steps.append(runs)
        check_found("memo", home("search", "--all", "zanzibar"))
        sizes["memo"] = disk(home.memory) + disk(home.cache)
        home.remove()
        return Run(sum(run.seconds for run in runs), max(run.peak for run in runs))

    def theirs():
        home = fresh_home()
        env = {"HOME": str(home.path), "DEJA_OFFLINE": "1", "DO_NOT_TRACK": "1"}

        def deja(*words):
            return bench.offline.run([bench.options.deja, *words], env, home.path)

        before, result = disk(home.path), deja("index")
        sizes["deja"] = disk(home.path) - before
        check_found("deja-vu", deja("zanzibar"))
        home.remove()
        return result

    both, peer = race(ours, bench.options.deja and theirs, rounds=3, seconds=60)
    table(
        "From transcripts to a searchable memory",
        f"{describe(tally)} Medians of {len(steps)} runs, each in a new home.",
        "Command",
        "ms",
        "Peak MB",
        "Disk MB",
        "Faster by",
    )
    for label, runs in zip(("`backfill claude`", "`index --all`"), zip(*steps)):
        step = middle(runs)
        row(label, ms(step), mb(step.peak), None, None)
    row("Both", ms(both), mb(both.peak), mb(sizes["memo"]), ratio(peer, both))
    if peer:
        row("`deja index`", ms(peer), mb(peer.peak), mb(sizes["deja"]), None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the transcripts into a home.")
    parser.add_argument("home", type=Path, help="a folder that does not exist yet")
    home = parser.parse_args().home.resolve()
    if home.exists():
        parser.error(f"{home} exists already")
    print(describe(write_corpus(home)))
