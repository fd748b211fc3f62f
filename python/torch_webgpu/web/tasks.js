// Loads the model of an exported site, with its tokenizer, as an object that does the model's task.
// docs/reference/site.md gives the files.

export { ModelError } from "./errors.js";
export { clearStorage } from "./store.js";

export async function loadTask(url, { worker = false, ...options } = {}) {
  const absolute = new Request(url).url;
  // A page that uses a worker need not load the player too.
  if (worker) return (await import("./tasks/remote.js")).loadInWorker(absolute, options);
  return (await import("./tasks/local.js")).loadHere(absolute, options);
}
