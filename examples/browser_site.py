"""What the browser examples share: export a site once, then serve it."""

import argparse
import contextlib
import functools
import http.server
import subprocess
import sys
from pathlib import Path


class _Handler(http.server.SimpleHTTPRequestHandler):
    def guess_type(self, path: str) -> str:
        # Windows may call scripts plain text, which browsers refuse as modules.
        return "text/javascript" if path.endswith(".js") else super().guess_type(path)

    def handle(self) -> None:
        # A page that is closed or reloaded drops its download.
        with contextlib.suppress(ConnectionError):
            super().handle()


def main(page: str, description: str, model: str, *options: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--folder", type=Path, default=Path("dist") / page, help="for the site")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    parser.add_argument("--no-serve", action="store_true", help="only build the folder")
    args = parser.parse_args()
    if not (args.folder / "model" / "config.json").exists():
        command = [sys.executable, "-m", "torch_webgpu", "export", model, args.folder, *options]
        if status := subprocess.call(command):
            sys.exit(status)
    if args.no_serve:
        return
    handler = functools.partial(_Handler, directory=args.folder)
    try:
        server = http.server.ThreadingHTTPServer(("127.0.0.1", args.port), handler)
    except (OSError, OverflowError) as error:
        parser.error(f"port {args.port} cannot be used ({error}). Fix: pass another with --port.")
    print(f"Open http://localhost:{server.server_port} (Ctrl-C stops the server)", flush=True)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()
