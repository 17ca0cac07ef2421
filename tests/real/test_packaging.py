"""pip, pipx and uv install a working memo offline, from a wheel and from a git URL."""

import os
import shutil
import subprocess

import pytest
from support import ROOT, Machine
from support.paths import TOOLS

PACKAGING = TOOLS / "packaging"
PYTHON, WHEELS = PACKAGING / "bin/python", PACKAGING / "wheelhouse"

# Each puts the command in ~/.local/bin.
INSTALLERS = {
    "pip": [[PYTHON, "-m", "venv", ".local"], [".local/bin/pip", "install"]],
    "pipx": [[PACKAGING / "bin/pipx", "install"]],
    "uv": [
        [
            PACKAGING / "bin/uv",
            "tool",
            "install",
            "--python",
            PYTHON,
            "--no-index",
            "--find-links",
            WHEELS,
        ]
    ],
}


def run(home, *words):
    env = {
        "HOME": str(home),
        "PATH": os.environ["PATH"],
        "UV_OFFLINE": "1",
        "PIP_CONFIG_FILE": os.devnull,
    }
    env |= {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(WHEELS),
        "PIPX_DEFAULT_BACKEND": "pip",
    }
    done = subprocess.run(words, cwd=home, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in ("memo.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    run(folder, "git", "init")
    run(folder, "git", "add", ".")
    run(
        folder,
        "git",
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-m",
        "memo",
    )
    run(folder, PYTHON, "-m", "pip", "wheel", "--wheel-dir", "dist", ".")
    return {
        "wheel": next(folder.glob("dist/memo-*.whl")),
        "git": "git+" + folder.as_uri(),
    }


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("installer", INSTALLERS)
def test_an_installed_package_remembers(tmp_path, sources, installer, source):
    *preparations, install = INSTALLERS[installer]
    for words in [*preparations, [*install, sources[source]]]:
        run(tmp_path, *words)
    m = Machine(tmp_path, str(tmp_path / ".local/bin/memo"))
    prompt = m("prompt")
    assert m.launcher in prompt and len(prompt.encode()) <= 1677
    m.fill(7)
    m("note", "A pelican.")
    nap = m("nap", "--every").partition("Then run: ")[2]
    assert (
        m.shell(nap.replace("<summary of 0-7>", "Eight notes.")).stdout
        == "Saved #0-7.\nNo more is due.\n"
    )
    assert "A pelican." in m("search", "pelican")
