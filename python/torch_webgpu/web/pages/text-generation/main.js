// A chat. A model without a chat template continues each text instead.

import { element, make, open, showProblem, since } from "./page.js";

const [log, prompt, send, temperature] = ["log", "prompt", "send", "temperature"].map(element);
const RATE = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

open((model) => {
  const { chat, sampling } = model.config;
  let [history, running] = [[], null];

  // The oldest turns make way when the conversation outgrows the model's context.
  async function* answer(turns, options) {
    try {
      yield* model.generate(chat ? turns : turns.at(-1).content, options);
    } catch (error) {
      if (error.code !== "context" || turns.length === 1) throw error;
      yield* answer(turns.slice(2), options);
    }
  }

  async function converse(content, signal) {
    const turns = history;
    const asked = { role: "user", content };
    const [question, reply] = [make("p", "prose user", content), make("p", "prose assistant")];
    question.dir = reply.dir = "auto";
    reply.ariaBusy = "true";
    log.append(question, reply);
    log.scrollTop = log.scrollHeight;
    const options = { signal, temperature: temperature.valueAsNumber, maxTokens: element("length").valueAsNumber };
    let [count, first] = [0, null];
    try {
      for await (const { token, text, end } of answer([...turns, asked], options)) {
        const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
        reply.append(text);
        if (isAtEnd) log.scrollTop = log.scrollHeight;
        if (end === "context") {
          turns.splice(0, 2 * Math.ceil(turns.length / 4));
          showProblem(new Error("The answer was cut short, since the model's context is full. It will now forget the oldest turns."));
        }
        first ??= performance.now();
        if (token !== null && count++ > 0) element("speed").textContent = `${RATE.format((count - 1) / since(first))} tokens a second`;
      }
    } finally {
      reply.ariaBusy = "false";
      if (count > 0) turns.push(asked, { role: "assistant", content: reply.textContent });
      else reply.remove();
    }
  }

  element("form").onsubmit = async (event) => {
    event.preventDefault();
    if (running) return running.abort();
    const content = prompt.value;
    if (!content.trim()) return;
    [running, prompt.value, send.textContent] = [new AbortController(), "", "Stop"];
    showProblem(null);
    await converse(content, running.signal).catch(showProblem);
    [running, send.textContent] = [null, "Send"];
  };
  prompt.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!running) element("form").requestSubmit();
  };
  element("clear").onclick = () => {
    running?.abort();
    history = [];
    log.replaceChildren();
    showProblem(null);
  };
  temperature.value = sampling.do_sample ? sampling.temperature : 0;
  (temperature.oninput = () => { element("degrees").value = temperature.valueAsNumber.toFixed(2); })();
  if (chat) return;
  document.querySelector("h1").textContent = "Continue a text";
  [log.dataset.hint, prompt.placeholder] = ["The model goes on from where you stop.", "Begin a text"];
});
