"""Windows CPython and MSYS bash under Wine, and the Linux build of PowerShell."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from support.machine import Machine
from support.paths import ROOT, TOOLS

WINDOWS = TOOLS / "windows"
POWERSHELL = TOOLS / "powershell"
PYTHON = WINDOWS / "python.exe"
BASH = WINDOWS / "Library" / "usr" / "bin" / "bash.exe"
BARE = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8", "TZ": "UTC"}


def finish(command, env, cwd, stdin="", timeout=120):
    return subprocess.run(
        [*map(str, command)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="backslashreplace",
        cwd=cwd,
        env=env,
        timeout=timeout,
    )


class Wine:
    """A throw-away Windows that runs until the `with` block ends."""

    def __init__(self, folder):
        self.prefix = folder / "prefix"
        self.drive = self.prefix / "drive_c"
        programs = (WINDOWS, WINDOWS / "Library" / "bin")
        self.env = {
            **BARE,
            "HOME": str(folder),
            "WINEPREFIX": str(self.prefix),
            "WINEDEBUG": "-all",
            # No Mono, Gecko or debugger; Microsoft's C runtime, and not Wine's.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
            "WINEPATH": ";".join(map(self.path, programs)),
        }

    def __enter__(self):
        self.prefix.mkdir()
        self.manage("wineserver", "--persistent")
        try:
            self.manage("wine", "wineboot", "--init")
            self.manage("wine", "winecfg", "-v", "win10")
            # Or the registry's value overrides the one that each user is given.
            key = r"HKCU\Volatile Environment"
            self.manage("wine", "reg", "delete", key, "/v", "USERPROFILE", "/f")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.manage("wineserver", "--kill")
        self.manage("wineserver", "--wait")
        shutil.rmtree(self.prefix)  # 700 MB

    def manage(self, *command):
        """With no pipe, which Wine's services would inherit and never close."""
        nothing = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=self.env, check=True, timeout=120, **nothing)

    def path(self, path):
        """A Linux path as Windows spells it."""
        if path.is_relative_to(self.drive):
            return "C:\\" + "\\".join(path.relative_to(self.drive).parts)
        return "Z:" + str(path).replace("/", "\\")

    def user(self, name="ann", init=True):
        """A new profile, whose folder's name begins with `name`."""
        home = tempfile.mkdtemp(prefix=name, dir=self.drive / "users")
        return WindowsMachine(self, Path(home), init)


class WindowsMachine(Machine):
    """A Machine whose commands are `python.exe memo.py ...`.

    `home`, `memory` and `state` are Linux paths. `profile` is `home` for Windows.
    """

    def __init__(self, wine, home, init=True):
        super().__init__(home, launcher=None, init=False)
        self.wine = wine
        self.profile = wine.path(home)
        self.env = {**wine.env, "USERPROFILE": self.profile}
        self.script = home / "Downloads" / "memo.py"
        self.script.parent.mkdir()
        shutil.copy(ROOT / "memo.py", self.script)
        if init:
            self("init")
            self.script = home / ".memo" / "memo.py"

    def program(self, *command, stdin="", cwd=None, env=None, timeout=120):
        """The finished process of any Windows program. A Path is respelled."""
        words = [self.wine.path(w) if isinstance(w, Path) else w for w in command]
        env = {**self.env, **(env or {})}
        return finish(["wine", *words], env, cwd or self.cwd, stdin, timeout)

    def run(self, *words, **options):
        done = self.program(PYTHON, self.script, *words, **options)
        assert "Traceback" not in done.stderr and "memo failed" not in done.stderr, (
            done.stderr
        )
        return done

    def shell(self, line, stdin="", first=""):
        """Run one simple command in MSYS bash, with the variables of Git Bash.

        Under Wine bash hangs when it forks, and now and then on a pipe. So the line can
        hold no `|`, `||` or `$(...)`, and its input and output go through files.
        """
        script = self.home / "line.sh"
        home = f"export HOME='/c/users/{self.home.name}'"  # Wine does not hand it on
        script.write_text(f"{home}\n{first}\nexec {line} <~/in >~/out 2>&1\n", "utf-8")
        (self.home / "in").write_text(stdin, encoding="utf-8")
        nothing = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        done = subprocess.run(
            ["wine", self.wine.path(BASH), self.wine.path(script)],
            env={**self.env, "MSYSTEM": "MINGW64"},
            cwd=self.cwd,
            timeout=90,
            **nothing,
        )
        done.stdout = (self.home / "out").read_text("utf-8")
        return done


def powershell(m, line, legacy=False, stdin="", env=None):
    """Run a line in PowerShell on a Linux Machine. The Windows build fails under Wine.

    With `legacy`, programs get their arguments as from Windows PowerShell 5.1.
    """
    passing = "Legacy" if legacy else "Standard"
    script = f"$PSNativeCommandArgumentPassing = '{passing}'\n{line}"
    env = {
        **m.env,
        **BARE,
        "DOTNET_ROOT": str(POWERSHELL / "lib" / "dotnet"),
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_UPDATECHECK": "Off",
        "NO_COLOR": "1",
        **(env or {}),
    }
    command = [POWERSHELL / "bin" / "pwsh", "-NoProfile", "-NonInteractive", "-Command"]
    return finish([*command, script], env, m.cwd, stdin)
