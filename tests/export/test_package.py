"""The player as an npm package: what `npm pack` builds, and its types."""

import json
import shutil
import subprocess
import tarfile

import pytest

from support.manual import ROOT

pytestmark = pytest.mark.no_gpu

WEB = ROOT / "python/torch_webgpu/web"
_USE = """
import { GpuTensor, ModelError, clearStorage, load } from "torch-webgpu";
import { TextGenerator, loadTask } from "torch-webgpu/tasks";
import { ChatTemplate } from "torch-webgpu/template";
import { Tokenizer } from "torch-webgpu/tokenizer";

const model = await load("model.json", { storage: false });
const kept: GpuTensor = (await model.entryPoints.encode.run({ x: [1] }, { onGpu: true })).y;
const shape: number[] = (await model.run({ x: kept })).output.shape;
const lost: ModelError = await model.lost;
const chat = await loadTask<TextGenerator>("config.json", { worker: true });
for await (const { text } of chat.generate([{ role: "user", content: "Hi" }])) text.trim();
new Tokenizer({}).encode(new ChatTemplate({}).render([]));
await clearStorage();
// @ts-expect-error
chat.generate("Hi", { temperature: "hot" });
"""


def run(folder, program, *arguments):
    if not (path := shutil.which(program)):
        pytest.skip(f"{program} is missing")
    done = subprocess.run([path, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_has_the_version_and_the_licence_of_the_project():
    version = json.loads((WEB / "package.json").read_text())["version"]
    assert f'\nversion = "{version}"\n' in (ROOT / "Cargo.toml").read_text()
    assert (WEB / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()


@pytest.mark.slow
def test_the_packed_player_imports_and_has_types(tmp_path):
    name = run(tmp_path, "npm", "pack", "--offline", "--silent", str(WEB)).strip()
    with tarfile.open(tmp_path / name) as archive:
        packed = {each.removeprefix("package/") for each in archive.getnames()}
    files = (each.relative_to(WEB) for each in WEB.rglob("*") if each.is_file())
    assert packed == {each.as_posix() for each in files if each.parts[0] != "pages"}

    (tmp_path / "package.json").write_text('{"type": "module"}')
    run(tmp_path, "npm", "install", "--offline", "--no-audit", f"./{name}")
    script = """for (const part of ["", "/tasks", "/template", "/tokenizer"]) {
      console.log(...Object.keys(await import(`torch-webgpu${part}`)));
    }"""
    assert run(tmp_path, "node", "--input-type=module", "-e", script).splitlines() == [
        "GpuTensor ModelError clearStorage load",
        "ModelError clearStorage loadTask",
        "ChatTemplate",
        "Tokenizer",
    ]
    (tmp_path / "use.ts").write_text(_USE)
    run(tmp_path, "tsc", "--noEmit", "--strict", "--module", "node16", "-t", "es2022", "use.ts")
