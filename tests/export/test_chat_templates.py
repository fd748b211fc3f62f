"""The player renders a chat template as transformers does."""

import json
import random

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from support.chromium import assert_failure
from torch_webgpu._export import chat_template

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
        ("{{ 'a' | wordwrap }}", "unsupported", "filter wordwrap"),
        ("{{ ''.constructor('1') }}", "unsupported", "function constructor"),
        ("{% include 'a' %}", "unsupported", "Include node"),
    ]:
        assert_failure(rendered(chromium, source), code, cause)
    with pytest.raises(NotImplementedError, match=r"line 2.*Fix: "):
        chat_template.parse("\n{% if %}", SPECIAL)
