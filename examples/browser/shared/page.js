// What both pages share: loading the model with a progress bar, and saying what went wrong.
// Text reaches the page through textContent only, so nothing that a user types becomes markup.

import { load } from "./torch-webgpu/torch-webgpu.js";

export const element = (id) => document.getElementById(id);

const megabytes = (bytes) => (bytes / 1e6).toFixed(0);

export function showProblem(error) {
  element("problem").textContent = error?.message ?? "";
  element("problem").hidden = !error;
}

// Loads the model and its tokenizer, and hands them to `start`. Then the controls come alive.
export async function open(start) {
  const [status, bar, began] = [element("status"), element("progress"), performance.now()];
  const seconds = () => (performance.now() - began) / 1000;
  let summary = "";
  function onProgress({ loaded, total }) {
    const speed = `${megabytes(loaded / seconds())} MB/s`;
    bar.value = loaded / total;
    status.textContent = `Downloading the model: ${megabytes(loaded)} of ${megabytes(total)} MB at ${speed}`;
    summary = `${megabytes(total)} MB loaded in ${seconds().toFixed(1)} s (${speed})`;
  }
  try {
    const model = await load("model.safetensors", { onProgress });
    status.textContent = `${summary}. Warming up the GPU…`;
    const tokenizer = await fetch("tokenizer.json");
    if (!tokenizer.ok) throw new Error(`The tokenizer cannot be fetched (${tokenizer.status}).`);
    await start(model, await tokenizer.json());
    const features = model.features.length ? `WebGPU with ${model.features.join(" and ")}` : "baseline WebGPU";
    status.textContent = `${summary}. Running on ${features}.`;
    element("controls").disabled = false;
  } catch (error) {
    status.hidden = true;
    showProblem(error);
  }
  bar.hidden = true;
}
