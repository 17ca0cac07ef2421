"""Hosts' settings files, before and after `setup`."""

import json


def write(m, files):
    for name, text in files.items():
        (m.home / name).parent.mkdir(parents=True, exist_ok=True)
        (m.home / name).write_bytes(text.encode())


def snapshot(m):
    """Every file and folder in the home folder that is not memo's own."""
    paths = (
        path
        for path in m.home.rglob("*")
        if ".memo" not in path.relative_to(m.home).parts
    )
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mode)
        for path in paths
    }


def set_up_twice_and_undo(m, host):
    before = snapshot(m)
    m("setup", host)
    m("setup", host, "--capture", "--mcp")
    wired = snapshot(m)
    assert "nothing to change" in m("setup", host)
    assert snapshot(m) == wired != before
    m("doctor")
    m("setup", host, "--remove")
    assert snapshot(m) == before
    assert "Host" not in m("status")


def settings(m, name=".claude/settings.json"):
    return json.loads((m.home / name).read_text())
