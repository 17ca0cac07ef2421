"""Two memories kept in step by the real rsync and the real Syncthing."""

import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest
from support.copy_tools import HubCases
from support.folder_sync import files, numbered
from support.reading import due, ids
from support.real.servers import free_port

SYNCTHING_CONFIG = """<configuration version="36">
  <folder id="memory" path="{folder}" type="sendreceive"
          rescanIntervalS="1" fsWatcherEnabled="false">
    <device id="{ids[0]}"/><device id="{ids[1]}"/>
    <minDiskFree unit="%">0</minDiskFree><maxConflicts>-1</maxConflicts>
  </folder>
  <device id="{ids[0]}"><address>tcp://127.0.0.1:{ports[0]}</address></device>
  <device id="{ids[1]}"><address>tcp://127.0.0.1:{ports[1]}</address></device>
  <gui enabled="false"/>
  <options>
    <listenAddress>tcp://127.0.0.1:{port}</listenAddress>
    <globalAnnounceEnabled>false</globalAnnounceEnabled><localAnnounceEnabled>false</localAnnounceEnabled>
    <relaysEnabled>false</relaysEnabled><natEnabled>false</natEnabled><stunKeepaliveStartS>0</stunKeepaliveStartS>
    <autoUpgradeIntervalH>0</autoUpgradeIntervalH><urAccepted>-1</urAccepted>
    <crashReportingEnabled>false</crashReportingEnabled><startBrowser>false</startBrowser>
    <reconnectionIntervalS>5</reconnectionIntervalS>
    <minHomeDiskFree unit="%">0</minHomeDiskFree>
  </options>
</configuration>"""


@pytest.fixture
def pair(machine):
    return machine("laptop"), machine("desktop")


def run(m, program, *words):
    command = [shutil.which(program), *map(str, words)]
    return subprocess.run(
        command, env={"HOME": str(m.home)}, check=True, capture_output=True, text=True
    ).stdout


def live_a_while(a, b, sync):
    """Write offline, take turns, write offline again, and erase.

    `sync` brings the two folders into step.
    """
    a.fill(16, "a {}")
    b.fill(8, "b {}")
    a.pay_naps()
    b.pay_naps()
    sync()
    expected = numbered("a {}", 16) | numbered("b {}", 8, 16)
    assert ids(a) == ids(b) == expected
    assert due(a) == due(b) == ["16-23"]

    for turn, m in enumerate((a, b, a, b)):
        m("note", f"turn {turn}")
        m.pay_naps()
        sync()
    expected |= numbered("turn {}", 4, 24)
    assert ids(a) == ids(b) == expected
    assert due(a) == due(b) == []

    a("note", "zanzibar " * 60)
    b.fill(2, "c {}")
    b("pin", 3)
    sync()
    b("erase", 30, "--yes")
    sync()
    assert ids(a) == ids(b) == expected | numbered("c {}", 2, 28)
    sync()
    assert a.files_holding("zanzibar") == b.files_holding("zanzibar") == []
    assert a("wake") == b("wake") and "[pinned] a 3" in a("wake")
    a("doctor")
    b("doctor")


@pytest.mark.parametrize("first", [0, 1], ids=["push first", "pull first"])
@pytest.mark.parametrize(
    "options", ["-a", "-a --update", "-r", "-a --inplace", "-a --delete"]
)
def test_rsync_with_a_wake_after_every_copy(pair, options, first):
    """Without --update, rsync puts old versions back, and each wake publishes again
    what they displaced. The cases of the hub, below, give memo no such chance.
    """
    a, b = pair

    def sync():
        for _ in range(3):
            for source, target in (pair, pair[::-1])[:: -1 if first else 1]:
                run(
                    source,
                    "rsync",
                    *options.split(),
                    f"{source.memory}/",
                    target.memory,
                )
                target("wake")
            if files(a) == files(b):
                break

    live_a_while(a, b, sync)


class TestRsyncThroughAHub(HubCases):
    @staticmethod
    def rsync(options, source, target):
        command = [shutil.which("rsync"), options, f"{source}/", f"{target}/"]
        subprocess.run(command, env={}, check=True)


@contextmanager
def syncthing(m):
    command = [
        shutil.which("syncthing"),
        "serve",
        f"--home={m.home}/syncthing",
        "--no-browser",
        "--no-restart",
    ]
    with open(m.home / "syncthing.log", "ab") as log:
        process = subprocess.Popen(
            command,
            env={"HOME": str(m.home), "STNOUPGRADE": "1"},
            stdout=log,
            stderr=log,
        )
    try:
        yield
    finally:
        process.terminate()
        process.wait(60)


def wait_until_in_step(a, b):
    for _ in range(600):
        try:
            if files(a) == files(b):
                return
        except FileNotFoundError:  # a temporary file has just been renamed
            pass
        time.sleep(0.2)
    pytest.fail((a.home / "syncthing.log").read_text())


def test_syncthing(pair):
    a, b = pair
    ports, devices = [free_port(), free_port()], []
    for m in pair:
        run(
            m,
            "syncthing",
            "generate",
            f"--home={m.home}/syncthing",
            "--no-default-folder",
            "--skip-port-probing",
        )
        devices.append(
            run(
                m, "syncthing", "serve", f"--home={m.home}/syncthing", "--device-id"
            ).strip()
        )
    for m, port in zip(pair, ports):
        config = SYNCTHING_CONFIG.format(
            folder=m.memory, ids=devices, ports=ports, port=port
        )
        (m.home / "syncthing" / "config.xml").write_text(config)

    def sync():
        with ExitStack() as stack:
            for m in pair:
                stack.enter_context(syncthing(m))
            wait_until_in_step(a, b)

    live_a_while(a, b, sync)
    assert not [name for name in files(a) if "sync-conflict" in name.name]
