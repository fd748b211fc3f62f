"""Headless Firefox, through geckodriver. Playwright drives only its own patched build."""

import base64
import contextlib
import json
import re
import shutil
import subprocess
import tempfile
import time
import urllib.request

import pytest

# On Linux, and on a software driver, WebGPU is off by default.
_PREFERENCES = {"dom.webgpu.enabled": True, "gfx.webgpu.ignore-blocklist": True}
_CALL = """const [script, argument, done] = arguments;
window.eval(`(${script})`)(JSON.parse(argument)).then(
  (value) => done(JSON.stringify({value})), (error) => done(JSON.stringify({error: `${error}`})));"""  # noqa: E501


class Firefox(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        if not shutil.which("geckodriver"):
            pytest.skip("geckodriver is missing; `make test-firefox` installs it")
        log = self.enter_context(tempfile.NamedTemporaryFile("r"))  # noqa: SIM115
        command = ["geckodriver", "--port", "0", "--websocket-port", "0"]
        driver = self.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        self.callback(driver.terminate)
        while not (found := re.search(r"Listening on (\S+)\n", _contents(log))):
            assert driver.poll() is None, _contents(log)
            time.sleep(0.1)
        self._url = f"http://{found[1]}/session"
        options = {"args": ["-headless", "--width=900", "--height=780"], "prefs": _PREFERENCES}
        wanted = {"moz:firefoxOptions": options, "timeouts": {"script": 3_600_000}}
        try:
            session = self._send("", {"capabilities": {"alwaysMatch": wanted}})
        except BaseException:
            self.close()
            raise
        self._url += f"/{session['sessionId']}"
        self.callback(self._send, "", method="DELETE")

    def goto(self, url):
        self._send("/url", {"url": url})

    def evaluate(self, script, argument=None):
        """`script` is an async function."""
        call = {"script": _CALL, "args": [script, json.dumps(argument)]}
        outcome = json.loads(self._send("/execute/async", call))
        assert "error" not in outcome, outcome["error"]
        return outcome.get("value")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self._send("/screenshot")))

    def _send(self, path, body=None, method=None):
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(self._url + path, data, headers, method=method)
        # No proxy can reach this machine's own ports.
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)["value"]


def _contents(log):
    with open(log.name) as file:
        return file.read()
