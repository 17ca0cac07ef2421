"""Where the repository, its samples, the outside programs and scratch space are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "tests" / "samples"
PROGRAMS = ROOT / "tests" / "real"  # scripts that run under an outside program's Python
TOOLS = Path(os.environ.get("MEMO_TEST_TOOLS", "/var/tmp/memo-test-tools"))
SCRATCH = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
