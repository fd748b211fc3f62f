// The page's side of a task in a worker. It has the methods of the task itself.

import { ModelError, badInput, modelDisposed } from "../errors.js";
import { bitmapOf } from "./image-classification.js";

export async function loadInWorker(url, { onProgress, signal, device, ...options }) {
  if (device) throw badInput("A GPUDevice cannot pass to a worker", "leave out device, or worker");
  const remote = new Remote(onProgress);
  const described = await remote.request({ action: "load", url, options }, signal).catch((error) => {
    remote.close(error);
    throw error;
  });
  const methods = {
    "text-generation": { generate: (prompt, how) => remote.iterate("generate", prompt, how) },
    "speech-to-text": { transcribe: (samples, how) => remote.iterate("transcribe", samples, how) },
    embeddings: { embed: (texts, how) => remote.call("embed", texts, how) },
    "image-classification": {
      async classify(images, how) {
        // An element of the page cannot pass to a worker.
        const passable = (image) => (image instanceof Blob ? image : bitmapOf(image));
        return remote.call("classify", Array.isArray(images) ? await Promise.all(images.map(passable)) : null, how);
      },
    },
  };
  return { ...described, ...methods[described.config.task], lost: remote.lost, dispose: () => remote.close(modelDisposed()) };
}

class Remote {
  #worker;
  #pending = new Map();
  #lastId = 0;
  #failure = null;

  constructor(onProgress) {
    const broken = (why) => new ModelError("worker", `The player's worker failed: ${why}`, "serve the player from the page's own origin, or leave out worker");
    try {
      this.#worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
    } catch (error) {
      throw broken(error.message);
    }
    this.#worker.onerror = ({ message }) => this.close(broken(message ?? "its script cannot be loaded"));
    this.lost = new Promise((onLost) => {
      this.#worker.onmessage = ({ data: { id, value, error, progress, lost } }) => {
        if (progress) onProgress?.(progress);
        else if (lost) onLost(revived(lost));
        else if (error) this.#pending.get(id)?.reject(revived(error));
        else this.#pending.get(id)?.resolve(value);
      };
    });
  }

  async request(message, signal) {
    if (this.#failure) throw this.#failure;
    signal?.throwIfAborted();
    const id = message.id ?? ++this.#lastId;
    const abort = () => this.#pending.get(id).reject(signal.reason);
    signal?.addEventListener("abort", abort);
    try {
      return await new Promise((resolve, reject) => {
        this.#pending.set(id, { resolve, reject });
        this.#worker.postMessage({ ...message, id });
      });
    } catch (error) {
      if (error?.name !== "DataCloneError") throw error;
      throw badInput(`An argument cannot pass to the worker (${error.message})`, "pass plain data");
    } finally {
      this.#pending.delete(id);
      signal?.removeEventListener("abort", abort);
    }
  }

  async call(method, input, { signal, ...options } = {}) {
    const id = ++this.#lastId;
    return this.request({ action: "call", id, method, input, options }, signal).finally(() => this.#end(id));
  }

  async* iterate(method, input, { signal, ...options } = {}) {
    const id = ++this.#lastId;
    try {
      await this.request({ action: "call", id, method, input, options }, signal);
      for (let step; !(step = await this.request({ action: "next", call: id }, signal)).done;) yield step.value;
    } finally {
      this.#end(id);
    }
  }

  // The worker's GPU memory goes with it.
  close(error) {
    this.#failure ??= error;
    this.#worker.terminate();
    this.#pending.forEach(({ reject }) => reject(error));
  }

  #end(call) {
    this.request({ action: "end", call }).catch(() => {});
  }
}

function revived({ name, code, message }) {
  return name === "ModelError" ? new ModelError(code, message) : Object.assign(new Error(message), { name });
}
