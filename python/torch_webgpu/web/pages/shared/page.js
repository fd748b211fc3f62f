// What the pages share: loading the model with a progress bar, and saying what went wrong.
// Text reaches the page through textContent only, so neither a user nor a model can write markup.

import { loadTask } from "./torch-webgpu/tasks.js";

export const element = (id) => document.getElementById(id);

export function make(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// A row of a ranking: a text, a bar as long as `share`, and a figure.
export function ranked(text, share, figure) {
  const bar = make("span", "bar");
  bar.style.setProperty("--share", `${100 * Math.max(share, 0)}%`);
  return make("li", "", make("span", "text", text), bar, make("span", "figure", figure));
}

export function showProblem(error) {
  if (error?.name === "AbortError") return;
  element("cause").textContent = error?.message ?? "";
  element("problem").hidden = !error;
  element("retry").hidden = true;
}

export const since = (start) => (performance.now() - start) / 1000;

// Hands a file that is chosen, dropped or pasted to `use`.
export function onFile(use) {
  const take = ([file]) => file && !element("controls").disabled && use(file);
  element("file").onchange = ({ target }) => {
    take(target.files);
    target.value = "";
  };
  document.onpaste = ({ clipboardData }) => take(clipboardData.files);
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    take(event.dataTransfer.files);
  };
}

// Loads the model in a worker and hands it to `start`. Then the controls come alive.
export async function open(start) {
  const [status, bar, began] = [element("status"), element("progress"), performance.now()];
  const megabytes = (bytes) => (bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0);
  let size = "";
  function onProgress({ loaded, total }) {
    bar.value = loaded / total;
    size = `${megabytes(total)} MB`;
    status.textContent = `Loading the model: ${megabytes(loaded)} of ${size}`;
  }
  function fail(error) {
    showProblem(error);
    element("controls").disabled = status.hidden = bar.hidden = true;
    // Whatever was downloaded is kept.
    Object.assign(element("retry"), { hidden: error.code === "no-webgpu", onclick: () => location.reload() });
  }
  try {
    const model = await loadTask("model/config.json", { worker: true, onProgress });
    model.lost.then(fail);
    const { config: { name, quantize }, download: { bytes, isStored } } = model;
    const source = bytes === 0 ? "loaded from this browser's storage" : "downloaded";
    const keeping = bytes === 0 ? "" : isStored ? " and kept for your next visit" : ", but this browser could not keep it";
    document.title += ` · ${name.split("/").at(-1)}`;
    element("model").textContent = quantize ? `${name} · ${quantize}` : name;
    status.textContent = `${size} ${source} in ${since(began).toFixed(1)} s${keeping}.`;
    bar.hidden = true;
    await start(model);
    element("controls").disabled = false;
    document.querySelector("[autofocus]")?.focus();
  } catch (error) {
    fail(error);
  }
}
