"""Headless Chromium, driven through its DevTools pipe. It opens local files only."""

import base64
import itertools
import json
import select
import shutil
import subprocess

import pytest
from harness import PATIENCE, wait_for


class Browser:
    def __init__(self, profile):
        program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        if program is None:
            pytest.skip("Chromium is not installed")
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", f"--user-data-dir={profile}"]
        flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.numbers = itertools.count(1)
        self.unread = b""
        self.events = []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Network.enable")
        self.call("Log.enable")

    def close(self):
        self.process.stdin.close()
        self.process.wait(PATIENCE)
        self.process.stdout.close()

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "Chromium does not answer"
            piece = self.process.stdout.read(1 << 20)
            assert piece, "Chromium has exited"
            self.unread += piece
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, **params):
        request = {"id": next(self.numbers), "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != request["id"]:
            self.events.append(message)
        return message["result"]

    def open(self, path, width=1200):
        self.events.clear()
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self.call("Page.navigate", url=path.as_uri())
        wait_for(lambda: self.value("[location.href, document.readyState]") == [path.as_uri(), "complete"])
        return self

    def value(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def text(self, selector):
        return "\n".join(self.each(selector))

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
