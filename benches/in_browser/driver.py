"""Starts a browser on a page that runs the scripts that it is sent. It needs no driver program."""

import contextlib
import functools
import http.server
import importlib.resources
import json
import queue
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

#: What headless Chromium on Linux needs to use the real GPU, with shader-f16 on NVIDIA's too,
#: and to time single kernels.
CHROMIUM_FLAGS = (
    "--headless",
    "--no-sandbox",
    "--enable-gpu",
    "--enable-unsafe-webgpu",
    "--ignore-gpu-blocklist",
    "--enable-features=Vulkan",
    "--use-angle=vulkan",
    "--disable-vulkan-surface",
    "--enable-dawn-features=vulkan_enable_f16_on_nvidia",
    "--disable-dawn-features=timestamp_quantization",
)
_PAGE = """<!doctype html><script type="module">
for (let reply = null; ;) {
  const [script, argument] = await (await fetch("/", {method: "POST", body: JSON.stringify(reply)})).json();
  try {
    const found = (0, eval)(`(${script})`);
    reply = {value: await (typeof found === "function" ? found(argument) : found)};
  } catch (error) {
    reply = {error: error.stack ?? `${error}`};
  }
}
</script>"""  # noqa: E501


class _Handler(http.server.SimpleHTTPRequestHandler):
    server: Any

    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        reply = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if reply is not None:
            self.server.replies.put(reply)
        body = json.dumps(self.server.scripts.get()).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Browser(contextlib.ExitStack):
    def __init__(self, command: Sequence[str], folder: Path) -> None:
        """The page is served `folder`, which gets the player as `web`."""
        super().__init__()
        player = importlib.resources.files("torch_webgpu") / "web"
        shutil.copytree(str(player), folder / "web", dirs_exist_ok=True)
        (folder / "driven.html").write_text(_PAGE)
        handler = functools.partial(_Handler, directory=folder)
        self._server: Any = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self._server.scripts, self._server.replies = queue.Queue(), queue.Queue()
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.callback(self._server.shutdown)
        profile = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        # Without a debugging port, a headless browser may leave once the page has loaded.
        own = [f"--user-data-dir={profile}", "--remote-debugging-port=0"]
        url = f"http://127.0.0.1:{self._server.server_port}/driven.html"
        self.log = Path(profile) / "log"
        with self.log.open("w") as log:
            self._process = subprocess.Popen([*command, *own, url], stdout=log, stderr=log)
        self.enter_context(self._process)
        self.callback(self._process.terminate)

    def evaluate(self, script: str, argument: Any = None) -> Any:
        self._server.scripts.put([script, argument])
        while self._process.poll() is None:
            with contextlib.suppress(queue.Empty):
                reply = self._server.replies.get(timeout=1)
                if "error" in reply:
                    raise RuntimeError(f"The page failed: {reply['error']}")
                return reply.get("value")
        raise RuntimeError(f"The browser has ended:\n{self.log.read_text()[-2000:]}")

    @contextlib.contextmanager
    def watching_memory(self) -> Iterator[list[int]]:
        """Fills the list with samples of the bytes that its processes hold, from before on."""
        root = psutil.Process(self._process.pid)
        samples, done = [_resident(root)], threading.Event()

        def watch() -> None:
            while not done.wait(0.02):
                samples.append(_resident(root))

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield samples
        finally:
            done.set()


def _resident(root: psutil.Process) -> int:
    """Where the system tells, memory that several processes share counts once."""
    total = 0
    for process in root, *root.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            info = process.memory_full_info()
            total += getattr(info, "pss", info.rss)
    return total
