"""Headless Chromium on software WebGPU, with a page that has the player and one folder's files."""

import base64
import contextlib
import re
import shutil

import pytest
import torch

from .static_host import serving

# Tensors cross as base64, which keeps every bit.
_HELPERS = """async () => {
  window.player = await import("/web/torch-webgpu.js");
  const arrays = {bool: Uint8Array, int32: Int32Array, int64: BigInt64Array,
                  float16: Float16Array, float32: Float32Array};
  const each = (object, change) =>
    Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));
  window.decode = (tensors) => each(tensors, ({data, shape, dtype}) =>
    ({data: new arrays[dtype](Uint8Array.fromBase64(data).buffer), shape}));
  window.encode = (tensors) => each(tensors, ({data, shape, dtype}) =>
    ({data: new Uint8Array(data.buffer).toBase64(), shape, dtype}));
  window.failure = (promise) => promise.then(() => ({}), ({name, code, message}) => ({name, code, message}));
}"""  # noqa: E501


class Chromium(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        playwright = pytest.importorskip("playwright.sync_api")
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        if program is None:
            pytest.skip("Chromium is missing; `make test-browser` installs it")
        self.host = self.enter_context(serving(folder))
        self.url = self.host.url
        launch = self.enter_context(playwright.sync_playwright()).chromium.launch
        self.browser = launch(executable_path=program, args=["--enable-unsafe-webgpu"])
        self.callback(self.browser.close)
        self._open_page()

    def _open_page(self):
        self.page = self.browser.new_page()
        self.page.goto(f"{self.url}/blank.html")
        self.page.evaluate(_HELPERS)

    @contextlib.contextmanager
    def new_profile(self):
        """Meanwhile `page` is one that shares no storage with the usual one."""
        usual = self.page
        self._open_page()
        try:
            yield
        finally:
            self.page.close()
            self.page = usual

    def evaluate(self, script, argument=None):
        return self.page.evaluate(script, argument)

    def load(self, name, **options):
        """Makes it the page's `model`, and returns the features that it uses."""
        script = """async ([url, options]) => {
          window.model?.dispose();
          window.model = await player.load(url, options);
          return model.features;
        }"""
        return self.evaluate(script, [f"/{name}", options])

    def run(self, inputs, entry_point=None):
        script = """async ([inputs, name]) =>
          encode(await (name ? model.entryPoints[name] : model).run(decode(inputs)))"""
        outputs = self.evaluate(script, [encode(inputs), entry_point])
        return {name: _decode(**tensor) for name, tensor in outputs.items()}


def assert_failure(failure, code, cause):
    assert (failure.get("name"), failure.get("code")) == ("ModelError", code), failure
    assert re.search(f"(?s){cause}.*Fix: ", failure["message"]), failure


def encode(tensors):
    return {
        name: {
            "data": base64.b64encode(tensor.numpy().tobytes()).decode(),
            "shape": list(tensor.shape),
            "dtype": str(tensor.dtype).removeprefix("torch."),
        }
        for name, tensor in tensors.items()
    }


def _decode(data, shape, dtype):
    content, dtype = bytearray(base64.b64decode(data)), getattr(torch, dtype)
    flat = torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)
    return flat.view(shape)
