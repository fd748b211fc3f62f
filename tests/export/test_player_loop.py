"""The player's decode loop, over a stand-in for the entry points that records their runs."""

import pytest

from support.chromium import assert_failure

# The next token is the sum of those in the cache, modulo 97. A token of 100 or more faults.
_PRELUDE = """
  const {Decoder} = await import("/web/tasks/generation.js");
  const {ModelError} = await import("/web/errors.js");
  const runs = [];
  let [cache, saved, chosen, isSpoiled] = [[], [], null, false];
  const config = {context: 12, chunk: 3, stop_tokens: [48], sampling: {do_sample: false}};
  const play = ([name, inputs]) => {
    runs.push(name === "prefill" ? [inputs.start[0], inputs.tokens.length] : name);
    isSpoiled ||= config.recurrent && name === "prefill" && ![0, cache.length].includes(inputs.start[0]);
    if (name === "checkpoint") saved = [...cache];
    else if (name === "rewind") cache = [...saved];
    else if (name === "prefill") cache = [...cache.slice(0, inputs.start[0]), ...inputs.tokens];
    else if (name === "decode") cache.push(chosen);
    else chosen = cache.reduce((a, b) => a + b) % 97;
    if (isSpoiled ||= cache.length > config.context || cache.some((token) => token >= 100)) {
      throw new ModelError("index", "An index is out of range", "check it");
    }
    return {token: {data: [chosen]}};
  };
  const decoder = new Decoder({
    queue: async (...all) => {
      if (all[0][0] === config.refused) throw new ModelError("memory", "The GPU is full", "free some");
      return {outputs: (async () => all.map(play).at(-1))()};
    },
    reset: async () => { [cache, saved, isSpoiled] = [[], [], false]; },
  }, config);
  const begin = async (prompt, options = {}) => decoder.generate(prompt, options, await decoder.claim(options.signal));
  const rest = async (tokens) => {
    const {done, value} = await tokens.next();
    return done ? [value] : [value, ...await rest(tokens)];
  };
  const generate = async (...all) => rest(await begin(...all));
"""  # noqa: E501


@pytest.fixture
def play(chromium):
    return lambda body: chromium.evaluate(f"async () => {{ {_PRELUDE} {body} }}")


def test_it_ends_at_a_stop_token_a_count_or_a_full_cache(play):
    assert play("return generate([1, 2])") == [3, 6, 12, 24, "stop"]
    assert play("return generate([1, 2], {stopTokens: [6]})") == [3, "stop"]
    assert play("return generate([1, 2], {maxTokens: 2})") == [3, 6, "length"]
    assert play("return generate([1, 2], {maxTokens: 0})") == ["length"]
    assert play("return generate(Array(10).fill(1))") == [10, 20, "context"]


def test_a_next_turn_reads_only_what_is_new(play):
    script = """await generate([1, 1, 1, 2], {maxTokens: 2});
      const next = await generate([1, 1, 1, 2, 5, 10, 7], {maxTokens: 1});
      return [next, await generate([1, 1, 4], {maxTokens: 1}), runs.filter(Array.isArray)];"""
    assert play(script) == [[27, "length"], [6, "length"], [[0, 3], [3, 1], [5, 2], [2, 1]]]


def test_a_recurrent_model_reads_on_from_its_checkpoint(play):
    script = """Object.assign(config, {recurrent: true, chunk: 1, context: 40});
      const [ones, found] = [(count) => Array(count).fill(1), []];
      const turns = [ones(12), [...ones(10), 2, ...ones(9)], ones(9), [...ones(9), 100], ones(10), ones(10)];
      for (const prompt of turns) {
        runs.length = 0;
        const [token] = await generate(prompt, {maxTokens: 4}).catch(({code}) => [code]);
        found.push([token, runs.find(Array.isArray)[0]]);
      }
      return found;"""  # noqa: E501
    assert play(script) == [[12, 0], [21, 4], [9, 0], ["index", 1], [10, 0], [10, 2]]


def test_a_checkpoint_that_was_not_made_is_not_returned_to(play):
    script = """Object.assign(config, {recurrent: true, context: 40});
      await generate(Array(10).fill(1), {maxTokens: 1});
      config.refused = "checkpoint";
      const {code} = await failure(generate(Array(20).fill(1)));
      config.refused = null;
      return [code, await generate(Array(21).fill(1), {maxTokens: 1})];"""
    assert play(script) == ["memory", [21, "length"]]


def test_steps_are_queued_ahead_of_the_token_that_is_shown(play):
    script = """const tokens = await begin([1]);
      for (let shown = 0; shown < 3; shown++) await tokens.next();
      return runs.filter((name) => name === "greedy").length;"""
    assert play(script) == 5


def test_a_setting_of_sampling_turns_it_on(play):
    script = """for (const options of [{}, {topK: 5}, {topK: 5, temperature: 0}]) {
        await generate([1], {maxTokens: 1, ...options});
      }
      return runs.filter((run) => !Array.isArray(run));"""
    assert play(script) == ["greedy", "sample", "greedy"]


def test_a_generation_can_be_cancelled_or_taken_over(play):
    script = """const stop = new AbortController();
      const first = await begin([1], {signal: stop.signal});
      await first.next();
      stop.abort();
      const [aborted, second] = [await failure(first.next()), await begin([5])];
      await second.next();
      return [aborted.name, await generate([5, 1], {maxTokens: 2}), await failure(second.next())];"""  # noqa: E501
    aborted, tokens, taken = play(script)
    assert (aborted, tokens) == ("AbortError", [6, 12, "length"])
    assert_failure(taken, "state", "took over")


def test_a_bad_call_is_refused_and_leaves_it_usable(play):
    for arguments, code, cause in [
        ("[]", "input", "prompt is empty"),
        ("Array(12).fill(1)", "context", "12 tokens"),
        ("[1], {temperature: -1}", "input", "temperature is -1"),
        ("[1], {topK: 1.5}", "input", "topK is 1.5"),
        ("[1], {maxTokens: NaN}", "input", "maxTokens is NaN"),
        ("[1], {stopTokens: 'end'}", "input", "stopTokens is end"),
        ("[1, 1, 1, 100]", "index", "out of range"),
    ]:
        script = f"return [await failure(generate({arguments})), await generate([1, 1, 1, 9])]"
        failure, tokens = play(script)
        assert_failure(failure, code, cause)
        assert tokens == [12, 24, "stop"]
