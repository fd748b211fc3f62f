import { element, open, showProblem } from "./page.js";
import { WordPiece } from "./wordpiece.js";

const SHOWN = 6;

await open(async (model, pieces) => {
  const tokenizer = new WordPiece(pieces);
  const most = Object.fromEntries(model.sizes.map(({ name, max }) => [name, max]));
  let vectors = new Map();

  // One vector of unit length for each text.
  async function embed(texts) {
    const rows = texts.map((text) => tokenizer.encode(text, most.tokens));
    const shape = [rows.length, Math.max(...rows.map((row) => row.length))];
    const padded = (row) => Array.from({ length: shape[1] }, (_, at) => row[at] ?? 0);
    const { output } = await model.run({
      input_ids: { data: rows.flatMap(padded), shape },
      attention_mask: { data: rows.flatMap((row) => padded(row.map(() => 1))), shape },
    });
    const width = output.shape[1];
    return texts.map((_, row) => output.data.subarray(row * width, (row + 1) * width));
  }

  async function index() {
    const lines = new Set(element("passages").value.split("\n").map((line) => line.trim()).filter(Boolean));
    vectors = new Map([...vectors].filter(([text]) => lines.has(text)));
    const fresh = [...lines].filter((text) => !vectors.has(text));
    while (fresh.length) {
      const batch = fresh.splice(0, most.batch);
      (await embed(batch)).forEach((vector, row) => vectors.set(batch[row], vector));
    }
  }

  async function search() {
    await index();
    const query = element("query").value.trim();
    if (!query) {
      element("speed").textContent = "";
      return element("results").replaceChildren();
    }
    const began = performance.now();
    const [asked] = await embed([query]);
    const score = (vector) => vector.reduce((sum, value, at) => sum + value * asked[at], 0);
    const ranked = [...vectors].map(([text, vector]) => [text, score(vector)]).sort((a, b) => b[1] - a[1]);
    element("speed").textContent = `${ranked.length} passages ranked in ${(performance.now() - began).toFixed(0)} ms`;
    element("results").replaceChildren(...ranked.slice(0, SHOWN).map(resultRow));
  }

  // Keys that arrive during a search lead to one more, with the text as it is by then.
  let [isBusy, isStale] = [false, false];
  async function refresh() {
    isStale = true;
    if (isBusy) return;
    for (isBusy = true; isStale;) {
      isStale = false;
      await search().then(() => showProblem(null), showProblem);
    }
    isBusy = false;
  }
  element("controls").addEventListener("input", refresh);
  await search();
});

function resultRow([text, score]) {
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const [row, bar] = [make("li", { className: "card" }), make("span", { className: "bar" })];
  bar.style.setProperty("--score", `${Math.max(score, 0) * 100}%`);
  row.append(make("span", { textContent: text }), bar, make("span", { className: "note", textContent: score.toFixed(2) }));
  return row;
}
