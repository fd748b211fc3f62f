// The browser's side of benches/browser.py. Times are in seconds.

import { now, profile } from "/profile.js";
import { Player } from "/web/player.js";
import { Decoder } from "/web/tasks/generation.js";
import { load } from "/web/torch-webgpu.js";

const ARRAYS = { int32: Int32Array, uint8: Uint8Array };
// By URL: the player, a function that gives a sample of its time, and one that does a single step.
export const loaded = new Map();
let device;

// The device is as the player's own, but for its timestamps.
export async function openAdapter() {
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  const { info, features, limits: { maxStorageBuffersPerShaderStage } } = adapter;
  const requiredFeatures = ["shader-f16", "subgroups", "timestamp-query"].filter((name) => features.has(name));
  device = await adapter.requestDevice({ requiredFeatures, requiredLimits: { maxStorageBuffersPerShaderStage } });
  const f16 = features.has("shader-f16") ? "with" : "without";
  return `${info.vendor} ${info.architecture}, subgroups of ${info.subgroupMinSize}, ${f16} shader-f16`;
}

// Loads a model and runs it once. It gives the features in use, and the result to check.
export async function prepare({ url, inputs, config }) {
  const player = await Player.load(url, { device, storage: false }, []);
  const { features } = player.describe();
  if (inputs) {
    const tensors = Object.fromEntries(await Promise.all(inputs.map(async ({ name, dtype, shape }) => {
      const file = await fetch(new URL(name, new URL(url, location)));
      return [name, { data: new ARRAYS[dtype](await file.arrayBuffer()), shape }];
    })));
    const once = () => player.run("forward", tensors);
    loaded.set(url, { player, once, sample: () => timed(once) });
    return { features, result: [...Object.values(await once())[0].data] };
  }
  // The file has no prefill, and starts from an empty cache.
  const decoder = Object.assign(new Decoder(player, config), { prefill: () => player.reset() });
  const greedy = ["greedy", { repetition_penalty: [1] }];
  const once = async () => (await player.queue(["decode"], greedy)).outputs;
  loaded.set(url, { player, once, sample: (count) => secondsPerToken(decoder, count) });
  for (const _ of [0, 1]) {
    await player.run(...greedy);
    await player.run("decode");
  }
  return { features, result: [...(await player.run("logits")).logits.data.subarray(0, 1024)] };
}

async function timed(run) {
  const [start, calls] = [now(), 5];
  for (let call = 0; call < calls; call++) await run();
  return (now() - start) / calls;
}

async function secondsPerToken(decoder, maxTokens) {
  const times = [];
  for await (const _ of decoder.generate([], { maxTokens }, await decoder.claim())) times.push(now());
  return (times.at(-1) - times[0]) / (times.length - 1);
}

export async function measure({ url, seconds, tokens }) {
  const [{ sample }, samples] = [loaded.get(url), []];
  for (const end = now() + seconds; samples.length < 3 || now() < end;) samples.push(await sample(tokens));
  return samples;
}

export function breakdown(url) {
  const { player, once } = loaded.get(url);
  return profile(player, once);
}

export async function visit(url) {
  const start = now();
  const model = await load(url);
  const seconds = now() - start;
  model.dispose();
  return { ...model.download, seconds };
}
