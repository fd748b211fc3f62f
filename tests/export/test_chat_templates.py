"""The player renders a chat template as transformers does."""

import json
import random
import re

import pytest
import transformers as hf
from transformers.utils.chat_template_utils import render_jinja_template

from support.chromium import assert_failure
from support.saved_models import CHAT_TEMPLATE, save_tokenizer
from torch_webgpu._export import chat_template, template_support

pytestmark = pytest.mark.slice

SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}
TOOL = {"name": "añadir", "arguments": {"b": [1, 2.5, None], "a": True, "empty": {}}}
MESSAGES = [
    {"role": "system", "content": "  Be brief.\u00a0\n"},
    {"role": "user", "content": 'It\'s "quoted" {{ 1 }} <b>🙂</b>\n\n\\ \x07'},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nYes", "tool_calls": [TOOL]},
    {"role": "user", "content": [{"type": "text", "text": "parts"}, {"type": "image"}]},
]
TEMPLATES = [
    """{{ bos_token }}
    {% for message in messages[:3] %}
        {% if loop.first and message['role'] != 'system' %}none
        {% elif (message.role == 'user') != (loop.index0 % 2 == 1) %}{{ raise_exception('order') }}
        {% else %}
    {{- '<|' + message.role + '|>\\n' + message.content | trim + eos_token -}}
        {% endif %}
    {% endfor %}
    {% if add_generation_prompt and tools is none and other is not defined %}go{% endif %}""",
    """{% set ns = namespace(last=-1, seen=[]) %}{% set outer = 1 %}
    {% for m in messages[::-1] if m.content is string %}{% set outer = outer + 1 %}{{ outer }}
      {% if m.role == 'assistant' %}{% continue %}{% elif loop.last %}{% break %}{% endif %}
      {% set ns.last = (messages | length - 1) - loop.index0 %}{% set ns.seen = ns.seen + [m.role] %}
      {{ loop.previtem.role }} {{ loop.nextitem is defined }} {{ loop.revindex }} {{ loop.cycle(1, 2) }}
    {% endfor %}{{ outer }} {{ ns.last }} {{ ns.seen }}{% for x in [] %}{% else %}empty{% endfor %}""",  # noqa: E501
    """{% set text = messages[2].content %}
    {{ text.split('</think>')[0].rstrip('\\n').split('<think>')[-1].lstrip('\\n') }}
    {{ text.split() }} {{ text.split('\\n', 1) }} {{ text.rsplit('>', maxsplit=1) }} {{ text.splitlines() }}
    {{ text.startswith(('a', '<t')) }} {{ text.replace('think', '$&', 1) }} {{ text.find('hm') }}
    {{ 'ab cD'.title() }} {{ 'aB c' | capitalize }} {{ '{}-{x}'.format(1, x=None) }} {{ '-'.join('abc') }}
    {{ text | indent(2) }} {{ text | indent(1, first=true, blank=true) }} {{ 'a-b c' | title | upper }}""",  # noqa: E501
    """{% set call = messages[2].tool_calls[0] %}{{ call | tojson }} {{ call | tojson(indent=2) }}
    {{ messages | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }} {{ messages }}
    {% for key, value in call.arguments | dictsort %}{{ key ~ value }}{% endfor %}
    {% for key, value in call.items() %}{{ key }}{{ value is mapping }}{% endfor %}
    {{ call.get('x', 3) }} {{ call.get('x') }} {{ call.x | default('d') }} {{ '' | default(2, true) }}
    {{ call.constructor }}{{ call['__proto__'] }}{{ messages.length }}{{ toString }}""",  # noqa: E501
    """{% macro show(part, end='.') %}{% if part is string %}{{ part }}{{ end }}
    {% elif part is mapping %}{{ show(part.text or part.type, end='!') }}
    {% else %}{% for each in part %}{{ show(each) }}{% endfor %}{% endif %}{% endmacro %}
    {% set all | trim | upper %} {{ show(messages | map(attribute='content')) }} {% endset %}{{ all }}
    {% filter replace('a', 'b') %}banana{% endfilter %}{% with a = 1 %}{{ a }}{% endwith %}{{ a }}
    {% generation %}said{% endgeneration %}{# a comment #}{% raw %}{{ raw }}{% endraw %}""",  # noqa: E501
    """{{ messages | selectattr('role', 'equalto', 'user') | list | length }}
    {{ messages | rejectattr('tool_calls') | map(attribute='role') | unique | sort | join(', ') }}
    {{ [3, 1, 2] | reject('odd') | first }} {{ range(9, 0, -4) | list }} {{ [2, 7] | max }}
    {{ '12' | int + 1 }} {{ 'tool_calls' in messages[2] }} {{ 'x' if not messages }} {{ '=' * 3 }}
    {{ strftime_now('%Y') | length }} {{ [1, [2]] == [1, [2]] }} {{ 1 < 2 < 2 }} {{ {} or [] or 0 }}""",  # noqa: E501
    """{% set all = [{'a': 'b', 'n': 2}, {'a': 'B', 'n': 1}, {'a': 'a', 'n': 2}] %}
    {{ all | map(attribute='a') | unique(case_sensitive=true) | list }} {{ all | unique(attribute='n') | list }}
    {{ all | sort(attribute='n,a', reverse=true) }} {{ all | max(attribute='a') }} {{ all | min(true, 'a') }}
    {{ all | sum(attribute='n', start=1) }} {{ [[1], [2]] | sum(start=[]) }} {{ 'ff' | int(base=16) }}
    {{ 'xax' | trim(chars='x') }} {{ 'aa' | replace('a', 'b', count=1) }} {{ [1, 2, 1].count(1) }}
    {{ '🙂abab'.find('a', 2) }} {{ '🙂abab'.rfind('b', -4, -1) }} {{ 'abab'.count('a', 1) }} {{ 'ab'.startswith('b', 1) }}
    {{ 'a\r\n\nb\n'.splitlines(true) }} {{ ''.splitlines() }} {{ [1, 5] | select('>', 2) | list }} {{ dict([('a', 1)]) }}
    {% set ns = namespace(items=[1], values=2) %}{{ ns.items }} {{ ns.values }} {{ all[0]['items'] is defined }}
    {% for _ in 'a' %}{{ loop.depth }}{% endfor %}""",  # noqa: E501
]

_RENDER = """async (text) => {
  const {ChatTemplate} = await import("/web/template.js");
  const [json, messages] = JSON.parse(text);
  try {
    return new ChatTemplate(json).render(messages);
  } catch (error) {
    return failure(Promise.reject(error));
  }
}"""


def rendered(chromium, source, messages=MESSAGES):
    return chromium.evaluate(_RENDER, json.dumps([chat_template.parse(source, SPECIAL), messages]))


def expected(source):
    options = {"chat_template": source, "add_generation_prompt": True, **SPECIAL}
    return render_jinja_template([MESSAGES], **options)[0][0]


@pytest.mark.parametrize("number", range(len(TEMPLATES)))
def test_it_renders_as_transformers_does(chromium, number):
    assert rendered(chromium, TEMPLATES[number]) == expected(TEMPLATES[number])


def test_random_expressions_follow_pythons_rules(chromium):
    rng = random.Random(0)

    def number(depth):
        if depth == 0:
            return str(rng.randrange(-7, 8))
        forms = ["({} + {})", "({} * {})", "({} // ({} or 2))", "({} % ({} or -3))", "({} and {})"]
        return rng.choice(forms).format(number(depth - 1), number(depth - 1))

    def cut():
        start, stop = (rng.choice(["", number(0)]) for _ in range(2))
        whole = rng.choice(["'a🙂c東e'", "[1, 'b', None, True]"])
        return f"{whole}[{start}:{stop}:{rng.choice(['', '2', '-1', '-3'])}]"

    source = "\n".join(f"{{{{ {number(2)} }}}} {{{{ {cut()} }}}}" for _ in range(60))
    assert rendered(chromium, source) == expected(source)


def test_a_failure_names_its_cause(chromium):
    for source, code, cause in [
        ("{{ raise_exception('Roles must alternate.') }}", "input", "Roles must alternate"),
        ("{{ 'a' + messages[3].content }}", "input", "cannot apply Add"),
        ("{{ missing.role }}", "input", "missing is undefined"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "input", "refuses"),
        ("{{ 'a' | items }}", "input", "is not a dict"),
        ("{{ 'a' | wordwrap }}", "unsupported", "filter wordwrap"),
        ("{{ ''.constructor('1') }}", "unsupported", "function constructor"),
        ("{% include 'a' %}", "unsupported", "Include node"),
    ]:
        assert_failure(rendered(chromium, source), code, cause)
    with pytest.raises(NotImplementedError, match=r"line 2.*Fix: "):
        chat_template.parse("\n{% if %}", SPECIAL)


def test_messages_are_tidied_as_transformers_does(chromium):
    source = "{% for m in messages %}{{ m.content }},{{ m.thinking }},{{ m.reasoning_content }};{% endfor %}"  # noqa: E501
    messages = [{"content": None, "reasoning": "a"}, {"thinking": "b", "reasoning_content": "c"}]
    assert rendered(chromium, source, messages) == ",a,a;,b,c;"


def test_the_export_command_knows_the_players_names(chromium):
    script = """async (json) => {
      const {ChatTemplate} = await import("/web/template.js");
      const {STATEMENTS, EXPRESSIONS} = await import("/web/template/interpreter.js");
      const {FILTERS, TESTS, METHODS, GLOBALS} = await import("/web/template/builtins.js");
      const codes = [..."%abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"].flatMap((each) => [`%${each}`, `%-${each}`]);
      const dates = codes.filter((code) => { try { return new ChatTemplate(json).render([], {code}); } catch {} });
      const tables = {node: {...STATEMENTS, ...EXPRESSIONS}, filter: FILTERS, test: TESTS, function: GLOBALS, ...METHODS};
      return {...Object.fromEntries(Object.entries(tables).map(([kind, all]) => [kind, Object.keys(all)])), "date format": dates};
    }"""  # noqa: E501
    found = chromium.evaluate(script, chat_template.parse("{{ strftime_now(code) }}", {}))
    played = dict(template_support.PLAYED)
    # The export command cannot know whose method is called.
    methods = played.pop("method")
    for kind in str, list, dict:
        assert set(found.pop(kind.__name__)) == methods & set(dir(kind))
    assert {kind: set(names) for kind, names in found.items()} == played


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    save_tokenizer(folder := tmp_path_factory.mktemp("template"))
    tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(folder)

    def write(source):
        tokenizer.chat_template = source
        return chat_template.write(folder / "chat_template.json", tokenizer)

    return write


@pytest.mark.parametrize(
    ("source", "lack"),
    [
        ("{{ 'a' | wordwrap }}", "filter wordwrap"),
        ("{% filter center %}a{% endfilter %}", "filter center"),
        ("{{ ['a'] | map('urlize') | list }}", "filter urlize"),
        ("{{ 'a' is lower }}", "test lower"),
        ("{{ messages | selectattr('role', 'upper') | list }}", "test upper"),
        ("{{ messages[0].role.zfill(3) }}", "method zfill"),
        ("{% for _ in 'a' %}{{ loop.changed(1) }}{% endfor %}", "method changed"),
        ("{{ joiner()() }}", "name joiner"),
        ("{% for _ in 'a' recursive %}{% endfor %}", "recursive loop"),
        ("{% autoescape false %}{% endautoescape %}", "node ScopedEvalContextModifier"),
        ("{{ '%s' % 1 }}", "formatting with %"),
        ("{{ '{:>3}'.format(1) }}", "format {:>3}"),
        ("{{ strftime_now('%d %j') }}", "date format %j"),
    ],
)
def test_what_the_player_lacks_is_found_at_export(chromium, write, source, lack):
    assert rendered(chromium, source)["code"] == "unsupported"
    with pytest.raises(NotImplementedError, match=rf"{re.escape(lack)} \(line 2\).*Fix: "):
        write(f"{{% if messages | length > 1 %}}\n{source}{{% endif %}}")
    (note,) = write(f"{{{{ messages | tojson }}}}{{% if tools %}}{source}{{% endif %}}")
    assert lack in note and "Fix: " in note


def test_only_a_template_with_a_problem_gets_a_note(write):
    for source in TEMPLATES:
        assert not list(template_support.unsupported(chat_template._tree(source)))
    assert write(CHAT_TEMPLATE + "{% set kwargs = 1 %}{{ kwargs }}") == []
    (note,) = write("{{ raise_exception('A system message is needed.') }}")
    assert "system message is needed" in note and "Fix: " in note
    with pytest.raises(NotImplementedError, match=r"no default.*Fix: "):
        write({"rag": CHAT_TEMPLATE})
