"""Compares each Jinja construct with Jinja2, configured as transformers does."""

import time
import unicodedata

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

from tests.support.programs import probe

VARIABLES = {
    "text": " Grüße, 世界 🙂 ",
    "numbers": [3, 1, 2, 1],
    "people": [{"name": "bo", "age": 7, "pet": {"kind": "cat"}}, {"name": "Al", "age": 9}, {"name": "Cy", "age": 7}],
    "schema": {"type": "array", "items": {"type": "string"}, "update": 1, "default": None, "ratio": 1.0},
    "odd": "a'b\"c\\\n\t\x00\x7f\x08\xa0é\u2028\U000e0001🙂<&>",
}

# One template per line, with ¶ for a line break.
STATEMENTS = r"""
a¶  {% if true %}¶  b¶  {% endif %}¶c¶
a¶  {%+ if true +%}¶  b {% endif %}  {% if true %} c{% endif %}¶¶
  {% set x = 1 %}  {% set y = 2 %}¶  {% set z = 3 %}¶  {{ x }}¶{{ y }}¶
a ¶ {{- 1 -}} ¶ b {%- if true -%} ¶ c {%- endif %} d {{+ 2 }}
a¶  {# one¶two #}¶b {#- x -#} c {#+ y +#}¶d{#-#} e
{% raw %}¶{{ x }} {% if %}¶  {% endraw %}¶a {%- raw -%} b {%- endraw -%} c
{ a } {{ '}}' }} {{ {'a': {'b': 1}} }} {% set x = '%}' %}{{ x }} {
{% if 0 %}a{% elif [] %}b{% elif 'x' %}c{% else %}d{% endif %}{% if none: %}e{% else %}f{% endif %}
{% for x in numbers %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.length }}{% endfor %}
{% for x in numbers %}{{ loop.first, loop.last, loop.previtem, loop.nextitem, loop.cycle('a', 'b') }}{% endfor %}
{% for x in numbers if x != 1 %}{{ x, loop.index, loop.last, loop.length }}{% endfor %}
{% set ns = namespace(n=0) %}{% for x in numbers if ns.n < 2 %}{{ x }}{% set ns.n = ns.n + 1 %}{% endfor %}
{% for x in [] %}a{% else %}b{% endfor %}{% for x in nothing %}c{% else %}d{% endfor %}
{% for x in numbers %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}
{% for x in numbers %}{% break %}{% else %}else{% endfor %}
{% for a in 'xy' %}{% for b in numbers %}{{ loop.index }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}
{% for k, v in schema.items() %}{{ k }}={{ v }};{% endfor %}{% for k in schema %}{{ k }}{% endfor %}
{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% set p, q = 1, 2 %}{{ q, p }}
{% set x = 1 %}{% for i in numbers %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}
{% for i in numbers %}{% if loop.first %}{% set y = 1 %}{% endif %}{{ y is defined }}{% endfor %}
{% if true %}{% set text = text | trim %}{% endif %}[{{ text }}]
{% set ns = namespace({'a': 1}, b=2) %}{% set ns.c = ns.a + ns['b'] %}{{ ns.c, ns.d is defined }}
{% set x %} a{{ 1 }}{% set y = 1 %} {% endset %}[{{ x }}{{ y }}]{% set z | trim | upper %} b {% endset %}[{{ z }}]
{% filter upper | replace('A', 'x') %}ab{{ 'c' }}{% endfilter %}
{% generation %}¶a{% set x = 1 %}{% endgeneration %}¶{{ x }}b
{% macro f(a, b=2, c=a + b) %}{{ a, b, c }}{% endmacro %}{{ f(1) }}{{ f(1, c=0) }}{{ f(b=1, a=5) | length }}
{% macro f(n) %}{{ n }}{% if n %}{{ g(n - 1) }}{% endif %}{% endmacro %}{% set g = f %}{{ f(3) }}
{% macro f(a) %}{{ a is defined }}{{ i }}{{ late }}{% endmacro %}{% set late = 1 %}{% for i in 'a' %}{{f()}}{% endfor %}
{% macro f(ns) %}{% set ns.x = 2 %}{% endmacro %}{% set n = namespace() %}{{ f(n) }}{{ n.x }}
{% for i in 'ab' %}{% macro f() %}{{ i }}{% endmacro %}{{ f() }}{% endfor %}
{% if false %}{{ 1 | no_such_filter }}{% endif %}{% print 1 + 1 %}
{% set a = 1 %}{% with a = 2, b = a %}{{ a, b }}{% set c = 3 %}{% endwith %}{{ a, c }}{% with %}x{% endwith %}
{% for x in numbers %}{% with y = x %}{% if y == 2 %}{% break %}{% endif %}{{ y }}{% endwith %}{% endfor %}
{% macro f(a) %}<{{ caller(a, 2) }}>{% endmacro %}{% for i in 'x' %}{%call(p, q) f(1)%}{{p,q,i}}{%endcall%}{%endfor%}
{% macro f() %}{{ caller() if caller else 'none' }}{% endmacro %}{{ f() }}{% call f() %}¶body¶{% endcall %}
{% macro f(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ f(1) }}{{ f(1, 2, 3, x=4) }}{{ f(y=1, a=2) }}
{% macro f(kwargs) %}{{ kwargs }}{% endmacro %}{{ f(1) }}
{% for x in [1, [2, [3], []], 4] recursive %}{{ loop(x) if x is iterable else (x, loop.depth) }}{% else %}e{% endfor %}
{% for x in [[1, 0], 0] if x recursive %}{{ loop.depth0, loop.length }}{{ loop(x) if x is iterable }}{% endfor %}
{% for p in people %}{{ loop.changed(p.age > 8), loop.changed(p.age > 8) }}{% endfor %}
{% set j = joiner('|') %}{% set k = joiner() %}{% for x in numbers %}{{ j() }}{{ x }}{{ k() }}{% endfor %}
{% set c = cycler('a', 'b') %}{{ c.next(), c.current, c.next(), c.next(), c.reset(), c.next() }}
{% for g in people | groupby('age') %}{{ g.grouper, g.list | length, g[0] }}{% endfor %}
"""

# Each line is an expression to print. Most are tuples, because Python prints their items with repr.
EXPRESSIONS = r"""
none, None, true, False, 1_000, 'a' "b", [1, [2], (), (3,)], {'a': 1, 2: none, 'a': 3,}, nothing
1.0, 1e3, 1.5e-7, 1e15, 1e16, 0.0001, 0.00001, 0.1 + 0.2, -0.0, 1 / 3, 123456789012345678.0, 1e22
'\n\t\\\'\"\x41\u00e9\U0001F642\101\0\d\a', "it's", odd
7 // 2, -7 // 2, 7 % -3, -7 % 3, 7 / 2, 7.5 // 2, -7.5 % 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2, true + true, +1
1 + 2 * 3 - 4, 1 ~ 2 * 3 ~ none ~ nothing, 'ab' * 2, 2 * [1], 'a' * -1, [1] + [2], (1,) + (2,), -numbers[0] | abs
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'a' <= 'b', 'é' > 'z', [1, 2] < [1, 3], [1] >= [1, 0], [1] == (1,)
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, people[0] != people[1], nothing == absent, nothing == none, none == none
'世' in text, '' in '', 2 in numbers, 'type' in schema, 4 not in numbers, 1 in nothing, not 1 in numbers
0 or 'x', 'a' and '', none or nothing or [], 1 and 2 or 3, not 0 and 1, 0 and nothing.x
1 if true else 2, 1 if false else 2 if false else 3, (1 if false) is defined, 'a' + 'b' if 0 else 'c'
text[1], text[-2], text[99], text[3:10], text[::-1], text[-3::-2], text[5:2], text[:99], text[-99:2], text | length
numbers[-1], numbers[9], numbers[1:], numbers[:-1], numbers[::-1], numbers[3:0:-2], numbers[::9], numbers.0, [][::-1]
people.0.pet.kind, people[0]['name'], people[1].pet, none.x, none[0], numbers.x, text.x, numbers['0']
schema['items'], schema.items is callable, schema.update, schema['update'], people[0]['items'] is defined
text.title is defined, text.zfill is defined, numbers.append is defined, text.__class__ is defined
nothing | length, nothing | list, nothing | string, nothing | trim, nothing | join, nothing | items | list
text.strip(), text.lstrip(), text.rstrip(), 'éaéb'.strip('éb'), '\u3000\x1c a\x85\u200b'.strip(), 'aa'.strip('')
text.split(), ' a  b c '.split(none, 1), 'a,,b,'.split(','), 'a--b--c'.split('--', maxsplit=1), ''.split(',')
'a,é,c'.rsplit(',', 1), ' a b c '.rsplit(none, 1), 'aaa'.rsplit('aa'), 'a\r\nb\rc\u2028\n'.splitlines()
text.startswith(' G'), text.endswith(('x', '🙂 ')), text.startswith(()), 'ab'.removeprefix('a'), 'ab'.removesuffix('a')
text.find('世'), text.find('x'), 'éaéa'.find('a', 2), 'éaéa'.rfind('é'), text.index('ß'), 'aaaa'.count('aa')
'aaa'.replace('a', 'bb', 2), 'aé'.replace('', '-'), 'a=b=c'.partition('='), 'a'.partition('='), '-'.join('aéb')
text.upper(), 'ΟΔΟΣ Σ İ'.lower(), 'éCOLE x'.capitalize(), "they're a_b ßa".title(), "they're a_b-c (d" | title
'12'.isdigit(), ''.isdigit(), 'é1'.isalnum(), 'é1'.isalpha(), ' \n'.isspace(), 'a1'.islower(), '1'.isupper()
'{} {{{}}} {x}'.format(1, 'a', x=[1]), '{1}{0}'.format('a', 'b'), '%s %d%% %r' % ('a', 2, 'b'), '%s' | format([1])
schema.get('type'), schema.get('x'), schema.get('x', 1), schema.get('default', 1), schema.keys() | list
schema.values() | list, schema.items() | list, 'type' in schema.keys(), numbers.index(1), numbers.count(1)
range(3) | list, range(1, 7, 2) | list, range(3, -1, -1) | list, range(5)[-1], dict(a=1), dict([('a', 1)], b=2)
dict(people[1], x=1, **{'age': 0}), range(*[1, 3]) | list
nothing | default('x'), none | default('x'), '' | default('x', true), 0 | d(1, boolean=true), nothing | default
text | upper, text | lower, text | trim | capitalize, 'xax' | trim('x'), 121 | replace(1, 3), none | string
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('>', blank=true), '' | indent(first=true)
'12' | int, ' -3.9 ' | int, 'x' | int, 'x' | int(5), 2.9 | int, none | int, true | int, '1e2' | float, [] | float
2.5 | round, 2.675 | round(2), 3 | round, 1.21 | round(1, 'ceil'), -1.5 | round(0, 'floor'), -2.5 | abs
numbers | first, numbers | last, text | first, [] | first, schema | first, numbers | reverse | list, text | reverse
numbers | sort, numbers | sort(true), people | sort(attribute='name'), people | sort(attribute='age', reverse=true)
numbers | unique | list, ['a', 'A'] | unique | list, numbers | min, people | max(attribute='age'), numbers | sum
{'b': 1, 'A': 2, 'C': 0} | dictsort, {'b': 1, 'C': 0} | dictsort(true), {'a': 1, 'b': 0} | dictsort(by='value')
numbers | join(', '), people | join('/', attribute='name'), schema | length, schema | items | list, 'aé' | list
people | map(attribute='name') | map('upper') | list, people | map(attribute='pet', default=0) | list
people[:1] | map(attribute='pet.kind') | list, numbers | map('replace', 1, 'x') | join, none | map('trim') | list
numbers | select('odd') | list, numbers | reject('>', 1) | list, [0, 1, ''] | select | list, none | select | list
people | selectattr('pet') | list, people | rejectattr('age', 'in', [7]) | list, 1 if [] | select else 0
people | selectattr('pet', 'undefined') | selectattr('age', 'equalto', 7) | first
schema | tojson, odd | tojson, odd | tojson(ensure_ascii=true), (1, true, 1e16) | tojson, {1: 1, none: 2} | tojson
[people, [], {}] | tojson(indent=2), numbers | tojson(indent=0), numbers | tojson(indent='\t')
schema | tojson(separators=(',', ':'), sort_keys=true)
'<' + odd | safe + '&' + '>' | safe, '<' ~ odd | safe ~ odd | e | e
people | groupby('age'), people | groupby('x', default=0), ['b', 'A', 'a'] | groupby(0)
people | sort(attribute='age,name'), people | sort(attribute='age,name', reverse=true), schema | attr('type')
numbers | batch(3) | list, numbers | batch(3, 0) | list, numbers | slice(3) | list, numbers | slice(3, 0) | list
text | wordcount, 'a_b 2² -' | wordcount, 'é' | center(4), 'ab' | center(5), 'a'.ljust(3, 'é'), '世'.rjust(3)
'ab cd éf gh' | truncate(8, leeway=0), 'ab cd ef gh' | truncate(7, true, '…', 0), 'ab cd ef gh' | truncate(8)
'-1'.zfill(4), 'a=b=c'.rpartition('='), 'a'.rpartition('='), 'éaé'.rindex('é'), 'abc'.startswith('b', 1)
'²'.isdecimal(), '٣'.isdecimal(), ''.isascii(), 'é'.isascii()
'%5d|%-5d|%05d|%+d|% d|%x|%i' % (1, 2, -3, 4, 5, -255, 2.9), '%.2f %8.1e %g %G' % (2.675, 1234.5, 1e-5, 1e20)
'%5s|%-5s|%.2s|%05s' % ('é', 'b', 'éfg', 1), '%(type)s %(ratio)d' % schema, '%s' % schema, '%(a)s' | format(a=1)
'{:>3}|{:é^4}|{:<3}|{:03d}|{:+.1f}|{:,}|{:_.2f}|{:.0%}'.format('世', 1, 2, -4, 0.25, 1234567, -1e4, 0.5)
'{0[0]} {p.name} {p[age]:b} {1!r:>6} {1:.1} {2:6} {3:3} {2:.3g}'.format(numbers, 'ab', 1.0, true, p=people[0])
4 is even, 4 is odd, 9 is divisibleby 3, 9 is not divisibleby(2), 1 is in numbers, 'a' is lower, 'a' is upper
1 is eq 1, 1 is ne 1, 1 is lt 2, 1 is ge 2, false is sameas false, 0 is sameas false, numbers is sameas numbers
"""

TYPE_TESTS = "defined undefined none boolean true false integer float number string mapping iterable sequence callable"
EVERY_TYPE = (
    "[nothing, none, true, false, 0, 1.0, '', [], (), {}, range(1), [] | select, {}.keys(), namespace(), range]"
)

# Jinja2 refuses these too. The error is on the second line.
FAULTS = {
    "{{ nothing.x }}": "'nothing' is undefined",
    "{{ 'a' + schema.absent }}": "'absent' is undefined",
    "{{ 'a' + none }}": "cannot add str and none",
    "{{ 1 < 'a' }}": "cannot compare int and str",
    "{{ 1 % 0 }}": "division by zero",
    "{{ 1 in text }}": "expected a string, found int",
    "{{ numbers[::0] }}": "step cannot be zero",
    "{{ numbers | select | length }}": "found generator",
    "{{ nothing | tojson }}": "'nothing' is undefined",
    "{{ text | trim(side=1) }}": "'trim' does not expect the argument 'side'",
    "{{ dict(schema, type=1, **schema) }}": "'type' is given twice",
    "{{ text.replace('a') }}": "'replace' needs the argument 'new'",
    "{{ numbers.append(1) }}": "'append', or it would change a list",
    "{{ schema.update({}) }}": "'update', or it would change a list or dict",
    "{{ text.__class__.__mro__ }}": "'__class__' is undefined",
    "{{ raise_exception('no ' ~ 1) }}": "no 1",
    "{% for x in none %}{% endfor %}": "found none",
    "{% set a, b = numbers %}": "expected 2 values to unpack, found 4",
    "{% set schema.x = 1 %}": "expected a namespace, found dict",
    "{% macro f() %}{% endmacro %}{{ f(1) }}": "the macro 'f'",
    "{% macro f() %}{% endmacro %}{% call f() %}{% endcall %}": "the macro 'f'",
    "{% for x in 'a' %}{{ loop([]) }}{% endfor %}": "marked 'recursive'",
    "{{ '{:d}'.format('a') }}": "expected a number",
    "{% include '/etc/hostname' %}": "the tag 'include' is not supported",
    "{% if true %}": "expected 'endif', found the end of the template",
    "{% if true %}{% endfor %}": "unexpected 'endfor'",
    "{% break %}": "'break' is not directly inside a loop",
    "{{ 1 + }}": "expected an expression, found '}}'",
    "{{ 1 ? 2 }}": "unexpected '?'",
    "{{ '\\x4' }}": "names no character",
    "{{ 'a\n}}": "string is never closed",
    "{{ 1\n\n": "'{{' is never closed",
    "{# a": "comment is never closed",
}

# Jinja2 renders these.
UNSUPPORTED = {
    "{{ text | wordwrap }}": "the filter 'wordwrap'",
    "{{ text is escaped }}": "the test 'escaped'",
    "{{ text.swapcase() }}": "the method 'swapcase'",
    "{{ lipsum() }}": "the function 'lipsum'",
    "{% block a %}{% endblock %}": "the tag 'block'",
    "{{ '%*d' % (3, 1) }}": "format conversion at '*d'",
    "{{ '{:#x}'.format(1) }}": "format at '#x'",
    "{{ 2 ** 64 }}": "beyond 64 bits",
    "{{ schema.keys() }}": "printing a dict view",
    "{% set g = numbers | select %}{{ g | list }}{{ g | list }}": "reading a generator twice",
    "{% set n = namespace() %}{% set x %}{% macro f() %}{% endmacro %}{% set n.f = f %}{% endset %}{{ n.f() }}": (
        "outside the block that defines it"
    ),
}


def repeated(step, times, start="[]", then=""):
    loop = f"{{% for i in range({times}) %}}{{% set n.x = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(x={start}) %}}{loop}{then}"


HOSTILE = {
    "loops": ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "steps"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "levels deep"),
    "recursive loop": ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "levels deep"),
    "padding": ("{{ 'a'.center(2 ** 62) }}", "MiB of text"),
    "wide field": ("{{ '%4000000000d' % 1 }}", "MiB of text"),
    "slices": ("{{ [1] | slice(2 ** 62) }}", "items"),
    "deep joiner": (repeated("joiner(n.x)", 99999), "levels deep"),
    "brackets": ("{{ " + "(" * 100_000 + " }}", "levels deep"),
    "signs": ("{{ " + "-" * 100_000 + "1 }}", "levels deep"),
    "attributes": ("{{ x" + ".y" * 100_000 + " }}", "levels deep"),
    "filters": ("{{ x" + "|d" * 100_000 + " }}", "levels deep"),
    "blocks": ("{% if x %}" * 50_000, "levels deep"),
    "source": ("x" * (2**20 + 1), "larger than 1 MiB"),
    "range": ("{{ range(2 ** 62) | length }}", "items"),
    "repeated text": ("{{ 'ab' * 2 ** 62 }}", "MiB of text"),
    "repeated list": ("{{ [1] * 2 ** 62 }}", "items"),
    "doubled text": (repeated("n.x + n.x", 99, "'ab'"), "MiB of text"),
    "output": ("{% set x = 'a' * 99999 %}{% for i in range(99999) %}{{ x }}{% endfor %}", "MiB of text"),
    "replace": ("{% set x = 'a' * 99999 %}{{ x.replace('a', x) }}", "MiB of text"),
    "unfinished output": ("{% set x = 'a' * 9999999 %}{% macro f() %}{{ x }}{{ f() }}{% endmacro %}{{ f() }}", "steps"),
    "deep value": (repeated("[n.x]", 99999), "levels deep"),
    "deep method": (repeated("[n.x.count]", 99999), "levels deep"),
    "shared value": (repeated("[n.x, n.x]", 99, then="{{ n.x | tojson }}"), "steps"),
    "searches": (repeated("n.x if 'b' not in n.x", 99999, "'a' * 999999"), "steps"),
    "unique": ("{{ range(99999) | unique | list }}", "steps"),
}


def render(sources, variables=VARIABLES):
    return probe("template_probe", [{"source": source, "variables": variables} for source in sources])


def oracle(source, variables=VARIABLES):
    return _compile_jinja_template(source).render(variables)


def assert_agrees(source, variables=VARIABLES):
    assert render([source], variables) == [{"text": oracle(source, variables)}]


@pytest.mark.parametrize("source", STATEMENTS.strip().split("\n"))
def test_statement(source):
    assert_agrees(source.replace("¶", "\n"))
    assert_agrees(source.replace("¶", "\r\n"))


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("expression", EXPRESSIONS.strip().split("\n"))
def test_expression(expression):
    assert_agrees("{{ " + expression + " }}")


@pytest.mark.parametrize("test", TYPE_TESTS.split())
def test_type_test(test):
    assert_agrees(f"{{% for x in {EVERY_TYPE} %}}{{{{ x is {test} }}}} {{% endfor %}}")


def test_case_spacing_and_escaping_across_unicode():
    # Python's tables may be older than utf8proc's, so use old characters, except two that got capitals in Unicode 16.
    candidates = map(chr, [*range(0x3400), *range(0xFB00, 0xFB18), *range(0x10400, 0x10450)])
    # The title case of nine polytonic Greek letters needs a table that utf8proc lacks.
    left_out = "ƛɤ\u1fb2\u1fb4\u1fb7\u1fc2\u1fc4\u1fc7\u1ff2\u1ff4\u1ff7"
    characters = [c for c in candidates if unicodedata.ucd_3_2_0.category(c) != "Cn" and c not in left_out]
    source = "{% for c in all %}{{ c.upper(), c.lower(), c.title(), c.strip(), c | tojson }}\n{% endfor %}"
    variables = {"all": characters}
    assert render([source], variables)[0]["text"].split("\n") == oracle(source, variables).split("\n")


@pytest.mark.parametrize(("source", "cause"), FAULTS.items())
def test_fault_names_template_line_and_cause(source, cause):
    with pytest.raises(Exception):  # noqa: B017
        oracle(source)
    [answer] = render(["first line\n" + source])
    assert answer["error"].startswith("probe.jinja, line 2: ")
    assert cause in answer["error"]


@pytest.mark.parametrize(("source", "construct"), UNSUPPORTED.items())
def test_unsupported_construct_is_refused_by_name(source, construct):
    oracle(source)
    [answer] = render([source])
    assert construct in answer["error"]
    assert "supported" in answer["error"]


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_template_is_refused_quickly(name):
    source, limit = HOSTILE[name]
    start = time.monotonic()
    refused, next_one = render([source, "{{ 1 }}"])
    assert limit in refused["error"]
    assert next_one == {"text": "1"}
    assert time.monotonic() - start < 10


def test_long_chains_are_not_deep():
    terms = " + ".join(["1"] * 5000)
    branches = "{% elif false %}" * 5000
    assert render([f"{{% if false %}}{branches}{{% else %}}{{{{ {terms} }}}}{{% endif %}}"]) == [{"text": "5000"}]
