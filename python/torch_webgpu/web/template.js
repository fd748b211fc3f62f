// Renders a chat template, which Jinja itself has parsed at export. No part of one ever runs as JavaScript.

import { ModelError } from "./errors.js";
import { GLOBALS } from "./template/builtins.js";
import { captured } from "./template/interpreter.js";
import { refusal } from "./template/values.js";

export class ChatTemplate {
  #json;

  constructor(json) {
    if (json?.version !== 1 || !Array.isArray(json.body)) {
      throw new ModelError("corrupted", "The chat template is malformed", "pass the contents of an exported chat_template.json");
    }
    this.#json = json;
  }

  render(messages, variables = {}) {
    const defaults = { tools: null, documents: null, add_generation_prompt: true };
    const globals = Object.assign(Object.create(null), GLOBALS, this.#json.special_tokens, defaults, variables);
    try {
      return captured(this.#json.body, Object.assign(globals, { messages: messages.map(tidied) }));
    } catch (error) {
      throw error instanceof ModelError ? error : refusal(error.message);
    }
  }
}

// As transformers does, it drops the fields that are null, and gives the reasoning each name that templates read.
function tidied(message) {
  const fields = Object.fromEntries(Object.entries(message).filter(([, value]) => (value ?? null) !== null));
  const reasoning = fields.reasoning_content ?? fields.thinking ?? fields.reasoning;
  return reasoning === undefined ? fields : { thinking: reasoning, ...fields, reasoning_content: reasoning };
}
