"""Benchmark the installed command on Linux, and print the results as Markdown."""

import argparse
import importlib
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Bench

PARTS = ("quality", "naps", "commands", "shapes", "transcripts", "team")


def read_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--optmem",
        type=os.path.abspath,
        metavar="PATH",
        help="OptMem's script, to run beside memo with no network",
    )
    add(
        "--deja",
        type=os.path.abspath,
        metavar="PATH",
        help="deja-vu's program, to run beside memo with no network",
    )
    add(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="where locomo*.json and beam*.json are",
    )
    add(
        "--python",
        type=os.path.abspath,
        default=sys.executable,
        metavar="PATH",
        help="the interpreter to measure",
    )
    add(
        "--sizes",
        nargs="+",
        default=["1000,100000,1000000"],
        metavar="N",
        help="shapes and transcripts scale down below 100000",
    )
    add(
        "--only",
        default=",".join(PARTS),
        metavar="PART,...",
        help=f"some of {', '.join(PARTS)}",
    )
    add(
        "--work",
        type=os.path.abspath,
        metavar="DIR",
        help="where to make the temporary folder (about 4 GB)",
    )
    add(
        "--embeddings",
        metavar="URL",
        help="an OpenAI-style endpoint, such as http://127.0.0.1:8080/v1",
    )
    add(
        "--model", default="all-MiniLM-L6-v2", help="the model to ask that endpoint for"
    )
    options = parser.parse_args()
    sizes, options.only = ",".join(options.sizes).split(","), options.only.split(",")
    if not all(size.isdigit() and int(size) >= 1000 for size in sizes):
        parser.error("--sizes takes whole numbers from 1000 up")
    if not set(options.only) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    if options.data and not any(options.data.glob("*.json")):
        parser.error(f"there are no question sets in {options.data}")
    options.sizes = sorted(map(int, sizes))
    return options


def describe_machine(python):
    script = (
        "import platform, sqlite3\n"
        "print(f'Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}')"
    )
    versions = subprocess.check_output([python, "-c", script], text=True).strip()
    models = [
        line.partition(": ")[2]
        for line in Path("/proc/cpuinfo").read_text().splitlines()
        if "model name" in line
    ]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    model = models[0] if models else platform.machine()
    hardware = f"{os.cpu_count()} cores of {model}, {memory:.0f} GiB"
    load = f"Load average at the start: {os.getloadavg()[0]:.1f}."
    return f"{platform.system()}, {hardware}; {versions}. {load}"


def main():
    options, started = read_options(), time.monotonic()
    print(describe_machine(options.python))
    if options.work:
        os.makedirs(options.work, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="memo-bench-", dir=options.work) as work:
        bench = Bench(options, Path(work))
        try:
            for part in options.only:
                importlib.import_module(part).run(bench)
        finally:
            bench.close()
    print(f"\nThe run took {(time.monotonic() - started) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
