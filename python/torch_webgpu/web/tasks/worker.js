// The worker's side of a task that runs off the page's thread. Each request {id, action, ...} gets one
// reply, {id, value} or {id, error}. An iterator takes a request for each item, so it never runs away.

import { loadHere } from "./local.js";

let task;
// By the id of the request that began it: a call's AbortController, and its iterator if it has one.
const calls = new Map();

const cloneable = ({ name, code, message }) => ({ name, code, message });

const ACTIONS = {
  async load({ url, options }) {
    let shown = -Infinity;
    const onProgress = (progress) => {
      // About once a frame.
      if (performance.now() - shown < 16 && progress.loaded < progress.total) return;
      shown = performance.now();
      postMessage({ progress });
    };
    task = await loadHere(url, { ...options, onProgress });
    const { config, features, gpuSize, download, lost } = task;
    lost.then((error) => postMessage({ lost: cloneable(error) }));
    return { config, features, gpuSize, download };
  },
  async call({ id, method, input, options }) {
    const stop = new AbortController();
    const result = task[method](input, { ...options, signal: stop.signal });
    calls.set(id, { stop, iterator: result });
    return result instanceof Promise ? result.finally(() => calls.delete(id)) : null;
  },
  next: ({ call }) => calls.get(call).iterator.next(),
  end({ call }) {
    calls.get(call)?.stop.abort();
    calls.delete(call);
  },
};

onmessage = async ({ data }) => {
  try {
    postMessage({ id: data.id, value: await ACTIONS[data.action](data) });
  } catch (error) {
    postMessage({ id: data.id, error: cloneable(error) });
  }
};
