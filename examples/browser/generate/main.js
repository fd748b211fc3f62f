import { BytePairs } from "./byte-pairs.js";
import { element, open, showProblem } from "./page.js";

const CANDIDATES = 40;

await open(async (model, tables) => {
  const tokenizer = new BytePairs(tables);
  const context = model.sizes[0].max;
  let [isRunning, isStopped] = [false, false];

  async function generate() {
    const text = element("prompt").value;
    let tokens = text ? tokenizer.encode(text) : [tokenizer.end];
    if (tokens.length >= context) {
      throw new Error(`The prompt has ${tokens.length} tokens, and the most is ${context - 1}. Please shorten it.`);
    }
    const count = Math.min(element("length").valueAsNumber, context - tokens.length);
    const [decoder, began] = [new TextDecoder(), performance.now()];
    element("echo").textContent = text;
    element("continuation").textContent = "";
    element("speed").textContent = "Reading the prompt…";
    // The KV cache stays on the GPU, so after the prompt each run sends one token.
    for (let made = 0, start = 0, first; made < count && !isStopped; made++) {
      const { output } = await model.run({ tokens, start: [start] });
      start += tokens.length;
      tokens = [sample(output.data, element("temperature").valueAsNumber)];
      first ??= performance.now();
      const rate = made ? `, then ${(1000 * made / (performance.now() - first)).toPrecision(3)} tokens a second` : "";
      element("speed").textContent = `First token after ${(first - began).toFixed(0)} ms${rate}`;
      if (tokens[0] === tokenizer.end) break;
      element("continuation").append(decoder.decode(tokenizer.bytes(tokens[0]), { stream: true }));
    }
  }

  element("go").addEventListener("click", async () => {
    isStopped = isRunning;
    if (isRunning) return;
    showProblem(null);
    [isRunning, element("go").textContent] = [true, "Stop"];
    await generate().catch(showProblem);
    [isRunning, element("go").textContent] = [false, "Generate"];
  });
  element("controls").addEventListener("input", ({ target }) => {
    if (target.type === "range") target.nextElementSibling.textContent = target.value;
  });
  await model.run({ tokens: [tokenizer.end], start: [0] });
});

// Draws from the likeliest tokens, or at a temperature of zero takes the best.
function sample(logits, temperature) {
  const best = [];
  logits.forEach((logit, id) => {
    if (best.length === CANDIDATES && logit <= logits[best.at(-1)]) return;
    best.splice(best.findLastIndex((other) => logits[other] >= logit) + 1, 0, id);
    best.length = Math.min(best.length, CANDIDATES);
  });
  if (temperature === 0) return best[0];
  const weights = best.map((id) => Math.exp((logits[id] - logits[best[0]]) / temperature));
  let left = Math.random() * weights.reduce((sum, weight) => sum + weight);
  return best.find((_, at) => (left -= weights[at]) <= 0) ?? best[0];
}
