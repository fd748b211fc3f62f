"""What the browser examples share: build a page's folder once, then serve it."""

import argparse
import contextlib
import functools
import http.server
import importlib.resources
import shutil
from collections.abc import Callable
from pathlib import Path

PAGES = Path(__file__).parent / "browser"
MODEL_FILE = "model.safetensors"


def build(page: str, folder: Path, write_model: Callable[[Path], None]) -> None:
    """Fills `folder` with static files that any web server can host."""
    folder.mkdir(parents=True, exist_ok=True)
    player = importlib.resources.files("torch_webgpu") / "web"
    shutil.copytree(str(player), folder / "torch-webgpu", dirs_exist_ok=True)
    for source in (PAGES / "shared", PAGES / page):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    if not (folder / MODEL_FILE).exists():
        print(f"Exporting the model to {folder / MODEL_FILE}", flush=True)
        write_model(folder)


class _Handler(http.server.SimpleHTTPRequestHandler):
    def guess_type(self, path: str) -> str:
        # Windows may call scripts plain text, which browsers refuse as modules.
        return "text/javascript" if path.endswith(".js") else super().guess_type(path)

    def handle(self) -> None:
        # A page that is closed or reloaded drops its download.
        with contextlib.suppress(ConnectionError):
            super().handle()


def main(page: str, description: str, write_model: Callable[[Path], None]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--folder", type=Path, default=Path("dist") / page, help="for the site")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    parser.add_argument("--no-serve", action="store_true", help="only build the folder")
    args = parser.parse_args()
    build(page, args.folder, write_model)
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
