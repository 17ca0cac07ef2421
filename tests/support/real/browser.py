"""Real Chromium, driven through chromedriver."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import urllib.request

import pytest

TAB, ENTER, ESCAPE, DOWN = "\ue004", "\ue007", "\ue00c", "\ue015"
BACKSPACE = "\ue003"
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run
    --disable-background-networking --disable-component-update --disable-sync
    --disable-dev-shm-usage""".split()


class Browser:
    """One WebDriver session. Clicks and keys go through the browser's own handling."""

    def __init__(self, url, flags):
        self.url = url
        options = {"binary": shutil.which("chromium"), "args": flags}
        wanted = {
            "goog:chromeOptions": options,
            "goog:loggingPrefs": {"browser": "WARNING", "performance": "ALL"},
        }
        self.url += (
            "/" + self.call("", capabilities={"alwaysMatch": wanted})["sessionId"]
        )

    def call(self, path, method="POST", **body):
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode(), method=method
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=120
        ) as reply:
            return json.load(reply)["value"]

    def devtools(self, name, **params):
        return self.call("/goog/cdp/execute", cmd=name, params=params)

    def open(self, path, address="", width=1000):
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=800,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.call("/url", url="about:blank")
        self.call("/se/log", type="performance")
        self.call("/url", url=path.as_uri() + address)
        return self

    def value(self, expression, *args):
        """What an expression gives, once the page has handled the events before it."""
        settled = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
        script = f"return {settled}.then(() => {expression})"
        return self.call("/execute/sync", script=script, args=args)

    def texts(self, selector="main .row"):
        every = "[...document.querySelectorAll(arguments[0])]"
        visible = f"{every}.filter(e => e.checkVisibility())"
        return self.value(f"{visible}.map(e => e.textContent)", selector)

    def row(self, text):
        (found,) = [row for row in self.texts() if text in row]
        return found

    def click(self, selector, text=""):
        every = "[...document.querySelectorAll(arguments[0])]"
        first = f"{every}.find(e => e.textContent.includes(arguments[1]))"
        (element,) = self.value(first, selector, text).values()
        self.value(f"{first}.scrollIntoView({{block: 'center'}})", selector, text)
        self.call(f"/element/{element}/click")

    def ids(self):
        return self.texts(".row .id")

    def is_in_view(self, selector):
        box = "document.querySelector(arguments[0]).getBoundingClientRect()"
        return self.value(f"{box}.top >= 0 && {box}.bottom <= innerHeight", selector)

    def press(self, keys):
        strokes = [
            {"type": kind, "value": key}
            for key in keys
            for kind in ("keyDown", "keyUp")
        ]
        self.call(
            "/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}]
        )

    def tab_to(self, selector, text=""):
        focused = "document.activeElement"
        there = f"{focused}.matches(arguments[0]) && {focused}.textContent"
        for _ in range(60):
            self.press(TAB)
            if (found := self.value(there, selector)) is not False and text in found:
                return
        pytest.fail(f"Tab does not reach {selector} {text}")

    def unfold(self):
        """Open everything that opens."""
        closed = "[...document.querySelectorAll('main [aria-expanded=false]')]"
        while self.value(f"{closed}.map(button => button.click()).length"):
            pass

    def requests(self):
        events = [
            json.loads(entry["message"])["message"]
            for entry in self.call("/se/log", type="performance")
        ]
        return [
            e["params"]["request"]["url"]
            for e in events
            if e["method"] == "Network.requestWillBeSent"
        ]


@contextlib.contextmanager
def chromium(home, *flags):
    env = {"HOME": str(home), "PATH": os.defpath}
    with subprocess.Popen(
        [shutil.which("chromedriver"), "--port=0"], env=env, stdout=subprocess.PIPE
    ) as driver:
        try:
            port = next(
                found[1]
                for line in driver.stdout
                if (found := re.search(rb"fully on port (\d+)", line))
            )
            flags = [
                *FLAGS,
                *flags,
                f"--user-data-dir={home}/profile",
                *["--no-sandbox"] * (os.geteuid() == 0),
            ]
            browser = Browser(f"http://127.0.0.1:{int(port)}/session", flags)
            try:
                yield browser
            finally:
                browser.call("", "DELETE")
        finally:
            driver.terminate()
