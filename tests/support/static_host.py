"""A static web host on this machine, which records requests and can be made to fail some."""

import collections
import contextlib
import functools
import http.server
import importlib.resources
import re
import shutil
import threading
from pathlib import Path


class _Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        # Dates have whole seconds, and tests change files faster.
        del self.headers["If-Modified-Since"]
        path, wanted = Path(self.translate_path(self.path)), self.headers["Range"]
        self.server.requests.append((path.name, wanted))
        faults = self.server.faults[path.name]
        if not (faults or wanted):
            return super().do_GET()
        fault = faults.pop(0) if faults else None
        if fault == "busy":
            return self.send_error(503)
        is_partial = wanted and fault != "no ranges"
        body = path.read_bytes()
        start = int(re.fullmatch(r"bytes=(\d+)-", wanted)[1]) if is_partial else 0
        self.send_response(206 if is_partial else 200)
        if is_partial:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        self.wfile.write(body[start : (start + len(body)) // 2 if fault == "break" else None])


@contextlib.contextmanager
def serving(folder):
    """The folder also gets the player, and a blank page.

    The server's `faults` lists, by a file's name, what goes wrong in its next requests: "busy",
    "break" or "no ranges". Its `requests` has the name and the range of each so far.
    """
    player = importlib.resources.files("torch_webgpu") / "web"
    shutil.copytree(player, folder / "web", dirs_exist_ok=True)
    (folder / "blank.html").write_text("<!doctype html>")
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.requests, server.faults = [], collections.defaultdict(list)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
