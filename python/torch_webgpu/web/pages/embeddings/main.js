// Ranks passages by how close their meaning is to a question's.

import { element, open, ranked, showProblem, since } from "./page.js";

const SHOWN = 8;

const dot = (a, b) => a.reduce((sum, each, at) => sum + each * b[at], 0);
const cosine = (a, b) => dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));

open(async (model) => {
  let [vectors, isBusy, isStale] = [new Map(), false, false];

  async function search() {
    const [query, began] = [element("query").value, performance.now()];
    const passages = element("passages").value.split("\n").filter((line) => line.trim());
    const texts = [query, ...passages];
    const fresh = [...new Set(texts)].filter((text) => !vectors.has(text));
    (await model.embed(fresh)).forEach((vector, at) => vectors.set(fresh[at], vector));
    vectors = new Map(texts.map((text) => [text, vectors.get(text)]));
    const scored = passages.map((text) => [text, cosine(vectors.get(query), vectors.get(text))]);
    const best = query.trim() ? scored.sort(([, a], [, b]) => b - a).slice(0, SHOWN) : [];
    element("results").replaceChildren(...best.map(([text, score]) => ranked(text, score, score.toFixed(2))));
    element("speed").textContent = `${passages.length} passages in ${(1000 * since(began)).toFixed(0)} ms`;
  }

  // One search at a time, and then one more for what was typed meanwhile.
  async function refresh() {
    isStale = true;
    if (isBusy) return;
    for (isBusy = true; isStale;) {
      isStale = false;
      await search().then(() => showProblem(null), showProblem);
    }
    isBusy = false;
  }

  element("controls").oninput = refresh;
  element("speed").textContent = "Reading the passages…";
  await search();
});
