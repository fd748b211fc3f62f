// Continues a text, or answers in a chat.

import { badInput } from "../errors.js";
import { ChatTemplate } from "../template.js";
import { Decoder, withText } from "./generation.js";

// About the length of a first prompt.
const PROMPT_TOKENS = 64;

export const files = (config) => ["tokenizer.json", ...(config.chat ? ["chat_template.json"] : [])];

export function expectedRuns({ chunk, sampling }) {
  return [["prefill", Math.min(PROMPT_TOKENS, chunk)], [sampling.do_sample ? "sample" : "greedy", 1], ["decode", 1]];
}

export function methods(player, config, tokenizer, templateJson) {
  const [decoder, template] = [new Decoder(player, config), templateJson && new ChatTemplate(templateJson)];

  function chatTokens(messages, variables) {
    if (!template) throw badInput("The model has no chat template", "pass the prompt as a string");
    // What a user types, or has the model spell, must not end a turn or start one.
    const guarded = (value) => (typeof value === "string" ? tokenizer.escape(value)
      : Array.isArray(value) ? value.map((part) => (part?.text ? { ...part, text: guarded(part.text) } : part)) : value);
    const safe = messages.map((each) => (each.role === "system" ? each : { ...each, content: guarded(each.content) }));
    return tokenizer.encode(template.render(safe, variables), { addSpecialTokens: false });
  }

  return {
    async* generate(prompt, options = {}) {
      const isChat = Array.isArray(prompt) && prompt.length > 0 && prompt.every((each) => typeof each?.role === "string");
      const areIds = Array.isArray(prompt) ? prompt.every(Number.isInteger) : ArrayBuffer.isView(prompt);
      if (!(isChat || areIds || typeof prompt === "string")) {
        throw badInput("The prompt is malformed", "pass a string, a list of {role, content}, or a list of ids");
      }
      const tokens = isChat ? chatTokens(prompt, options.variables) : areIds ? Array.from(prompt, Number) : tokenizer.encode(prompt);
      const check = await decoder.claim(options.signal);
      yield* withText(decoder.generate(tokens, options, check), tokenizer.stream(isChat ? [] : tokens));
    },
  };
}
