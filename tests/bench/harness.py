"""Throw-away homes for both programs, interleaved timing, and Markdown tables."""

import itertools
import json
import marshal
import os
import shutil
import statistics
import subprocess
import tempfile
from collections import namedtuple
from pathlib import Path

HERE = Path(__file__).resolve().parent
Run = namedtuple("Run", "seconds peak output", defaults=(0, ""))
serial = itertools.count()


class Stopwatch:
    """The harness's end of stopwatch.py.

    A `wrapper` confines all that it runs, and is itself never timed.
    """

    def __init__(self, python, work, wrapper=()):
        self.streams = [work / name for name in ("stdin", "stdout", "stderr")]
        argv = [*wrapper, python, "-I", "-S", HERE / "stopwatch.py"]
        self.process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}
        )

    def run(self, argv, env, cwd, stdin="", check=True):
        argv = list(map(str, argv))
        self.streams[0].write_text(stdin, encoding="utf-8")
        marshal.dump(
            (argv, env, str(cwd), list(map(str, self.streams))), self.process.stdin
        )
        self.process.stdin.flush()
        seconds, peak, status = marshal.load(self.process.stdout)
        output, errors = (start_of(path) for path in self.streams[1:])
        if status and check:
            raise RuntimeError(
                f"{argv[:5]} exited with {status}: {output[-500:]}{errors[-2000:]}"
            )
        return Run(seconds, peak, output)

    def close(self):
        self.process.stdin.close()
        self.process.wait()


def start_of(path):
    with open(path, "rb") as file:
        return file.read(1 << 20).decode(errors="replace")


def unshare(*options):
    return [shutil.which("unshare"), *["--map-root-user"] * bool(os.getuid()), *options]


class Bench:
    """One run: its options, its folder, and memo as install.sh installs it."""

    def __init__(self, options, work):
        self.options, self.python, self.work = options, options.python, work
        env = {
            "HOME": str(self.folder()),
            "PATH": os.environ["PATH"],
            "MEMO_PYTHON": self.python,
        }
        subprocess.run(
            ["sh", HERE.parent.parent / "install.sh"],
            env=env,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        self.launcher = Path(env["HOME"], ".memo", "memo")
        self.watch = Stopwatch(self.python, work)
        peers = options.optmem or options.deja
        self.offline = Stopwatch(self.python, work, unshare("--net")) if peers else None

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.work))

    def bare(self, *flags):
        return self.watch.run([self.python, *flags, "-c", "pass"], {}, self.work)

    def close(self):
        for watch in filter(None, (self.watch, self.offline)):
            watch.close()


class Home:
    """A home folder with a memory. Calling it runs and times the installed command."""

    def __init__(self, bench, memory=None):
        self.bench, self.watch, self.path = bench, bench.watch, bench.folder()
        self.memory = memory or self.path / ".memo" / "memory"
        self.cache = self.path / ".memo" / "state" / "cache"
        self.env = {
            "HOME": str(self.path),
            "PATH": os.defpath,
            "TZ": "UTC",
            "LOGNAME": "bench",
        }
        self.env["MEMORY_DIR"] = str(self.memory)
        if not memory:
            self("init")

    def __call__(self, *words, **options):
        return self.watch.run(
            [self.bench.launcher, *words], self.env, self.path, **options
        )

    def json(self, name, *words):
        return json.loads(self(name, "--json", *words).output)

    def load(self, rows, *words):
        """Import notes or turns."""
        path = self.path / "import.jsonl"
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
        return self("import", path, *words)

    def hook(self, event, **fields):
        """One call of Claude Code's hook; a new conversation, if no `session_id`."""
        payload = {
            "hook_event_name": event,
            "session_id": f"s{next(serial)}",
            "cwd": str(self.path),
            **fields,
        }
        return self("hook", "claude", stdin=json.dumps(payload))

    def check_hooks(self):
        """A hook always exits 0, so a failure would otherwise pass for speed."""
        if failed := [
            call for call in self.json("status")["hooks"] if call["outcome"] != "ok"
        ]:
            raise RuntimeError(f"A hook failed: {failed[-1]}")

    def drop_caches(self):
        shutil.rmtree(self.cache, ignore_errors=True)

    def remove(self):
        shutil.rmtree(self.path, ignore_errors=True)


class OptMem:
    """The peer on one folder, with no network and only a throw-away home."""

    def __init__(self, bench, memory):
        self.bench, self.memory = bench, memory
        self.env = {"HOME": str(bench.folder()), "MEMORY_DIR": str(memory)}

    def __call__(self, *words, **options):
        argv = [self.bench.python, self.bench.options.optmem, *words]
        return self.bench.offline.run(argv, self.env, self.env["HOME"], **options)


def race(*jobs, rounds=21, seconds=2.0):
    """Each job's median time and highest peak, the jobs taking turns.

    A job that is None gives None. Rounds stop early once they have taken `seconds`, but
    there are three unless one takes five times that.
    """
    runs, spent = [[] for _ in jobs], 0.0
    for done in range(1, rounds + 1):
        for job, results in zip(jobs, runs):
            if job:
                results.append(job())
                spent += results[-1].seconds
        if spent > seconds and (done >= 3 or spent > 5 * seconds * done):
            break
    return [middle(results) if results else None for results in runs]


def middle(runs):
    return Run(
        statistics.median(run.seconds for run in runs),
        max(run.peak for run in runs),
        runs[-1].output,
    )


def disk(folder):
    return sum(
        path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()
    )


def ms(run):
    return run and f"{run.seconds * 1000:,.{1 if run.seconds < 0.1 else 0}f}"


def mb(size):
    return size and f"{size / 1e6:,.1f}"


def ratio(run, base):
    return run and base and f"{run.seconds / base.seconds:,.1f}x"


def percent(shares):
    return f"{100 * statistics.mean(shares):.1f}" if shares else None


def table(title, caption, *columns):
    print(f"\n### {title}\n\n{caption}\n")
    row(*columns)
    print("|---|" + "--:|" * (len(columns) - 1), flush=True)


def row(*cells):
    texts = [
        "" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell
        for cell in cells
    ]
    print(
        "| " + " | ".join(text.replace("|", "\\|") for text in texts) + " |", flush=True
    )
