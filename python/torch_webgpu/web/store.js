// Keeps a model's shards in the browser's Cache Storage. If that is full or denied, it keeps none or some.

import { streamOf } from "./streams.js";

const PREFIX = "torch-webgpu:";

// Without the query, which is often a version or a signature.
function cacheName(url) {
  const { origin, pathname } = new URL(new Request(url).url);
  return PREFIX + origin + pathname;
}

export class Store {
  #cache = null;
  #url;

  // Drops what an earlier version of the model left, and so makes room for this one.
  static async open(url, digests) {
    const store = new Store(url);
    try {
      const cache = await caches.open(cacheName(url));
      const wanted = new Set(digests.map((digest) => store.#key(digest)));
      for (const key of await cache.keys()) if (!wanted.has(key.url)) await cache.delete(key);
      store.#cache = cache;
      store.isWritable = true;
    } catch {
      // The model is then downloaded on each visit.
    }
    return store;
  }

  constructor(url) {
    this.#url = url;
    this.isWritable = false;
  }

  async get(digest) {
    return this.#cache?.match(this.#key(digest)).catch(() => undefined);
  }

  // Whether it was kept.
  async put(digest, bytes) {
    if (!this.isWritable) return false;
    try {
      await this.#cache.put(this.#key(digest), new Response(streamOf(bytes)));
      return true;
    } catch {
      return this.isWritable = false;
    }
  }

  #key(digest) {
    return new URL(`?sha256=${digest}`, this.#url).href;
  }
}

export async function clearStorage(url) {
  const names = await Promise.resolve().then(() => caches.keys()).catch(() => []);
  const isMeant = (name) => (url === undefined ? name.startsWith(PREFIX) : name === cacheName(url));
  await Promise.all(names.filter(isMeant).map((name) => caches.delete(name)));
}
