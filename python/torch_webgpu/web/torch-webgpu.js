// Runs a file from torch_webgpu.export on the browser's WebGPU.
// docs/reference/model-file.md gives the format.
//
// It only plays the file's plan: every kernel is WGSL from the file.

import { Player } from "./player.js";

export { ModelError } from "./errors.js";
export { clearStorage } from "./store.js";
export { GpuTensor } from "./tensor.js";

export async function load(source, options = {}) {
  const player = await Player.load(source, options);
  const entryPoint = (name) => ({
    ...(player.programs.get(name)?.signature.describe() ?? { inputs: [], outputs: [], sizes: [] }),
    run: (inputs, how) => player.run(name, inputs, how),
  });
  const names = [...player.programs.keys()];
  return {
    ...entryPoint(names.length === 1 ? names[0] : "forward"),
    ...player.describe(),
    entryPoints: Object.fromEntries(names.map((name) => [name, entryPoint(name)])),
    device: player.gpu.device,
    reset: () => player.reset(),
    dispose: () => player.gpu.close(),
  };
}
