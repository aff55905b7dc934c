"""Writes generated templates, and what transformers' Jinja makes of each: make.py [COUNT [FILE]]."""

import json
import random
import re
import sys
import warnings
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

VARIABLES = {
    "s": " Grüße, 世界\n<b>it's</b> a-b ",
    "n": 7,
    "big": 12345678901234567890123,
    "f": 20.0,
    "l": [3, 1, 2, 1],
    "w": ["b", "A", "a", "É"],
    "d": {"z": 1, "items": "i", "a": [1e-07, None, True], "B": {"c": '"\t\x7f😀'}},
    "m": [{"role": "user", "n": 2}, {"role": "tool"}, {"role": "user", "n": 1}],
}
# A word in capitals stands for one of its own alternatives. The first two of each end the recursion.
GRAMMAR = {
    "STR": r"""s ¦ 'a.b.c' ¦ '' ¦ ' a  b\n\nc\r\n' ¦ "x\u00e9\x41\q" 'y' ¦ 'a' ¦ '.' ¦ '12' ¦ 'ß Σ' ¦ w[INT] ¦ STR + STR ¦ ANY ~ ANY ¦ STR * SMALL
        ¦ (STR)[INT] ¦ (STR)[SLICE] ¦ (STR).CASE() ¦ STR | TEXTFILTER ¦ (STR).STRIP() ¦ (STR).STRIP(STR) ¦ (STR).replace(STR, STR, INT)
        ¦ ANY | string ¦ ANY | tojson ¦ ANY | tojson(JSON) ¦ LIST | join(STR) ¦ (STR).join(WORDS) ¦ (STR).removeprefix(STR)
        ¦ (STR).removesuffix(STR) ¦ (STR).PAD(INT) ¦ '%s|%r' % (ANY, ANY) ¦ 'PERCENT' % (NUM) ¦ '%5s|%-4.2s' | format(ANY, ANY)
        ¦ '%(z)s' % d ¦ '{} {x!r}{{'.format(ANY, x=ANY) ¦ '{0:LAYOUT}'.format(NUM) ¦ '{:*^7.3}'.format(STR) ¦ (ANY)""",
    "TEXTFILTER": """trim ¦ upper ¦ lower ¦ title ¦ capitalize ¦ trim(' a') ¦ indent ¦ indent(2, true) ¦ indent('>', blank=true) ¦ safe ¦ e
        ¦ replace('a', 1) ¦ center(9) ¦ truncate(7, leeway=0) ¦ truncate(6, true) ¦ reverse ¦ first ¦ last ¦ default('d', true)""",
    "CASE": "upper ¦ lower ¦ title ¦ capitalize ¦ casefold",
    "STRIP": "strip ¦ lstrip ¦ rstrip",
    "PAD": "ljust ¦ rjust ¦ center ¦ zfill",
    "JSON": "indent=2 ¦ true ¦ indent=0 ¦ sort_keys=true ¦ separators=(',', ':') ¦ indent='\\t', ensure_ascii=true",
    "PERCENT": "%d ¦ %03d ¦ %+.2f ¦ %-6g| ¦ %e ¦ %x ¦ % i%%",
    "LAYOUT": "d ¦ .2f ¦ >6 ¦ 05 ¦ , ¦ +,.1f ¦ .0% ¦ b",
    "SLICE": ":INT ¦ INT: ¦ ::-1 ¦ INT:INT ¦ INT:INT:INT ¦ :",
    "SMALL": "2 ¦ 0 ¦ 3 ¦ (-1)",
    "INT": """n ¦ 1 ¦ 0 ¦ -2 ¦ 2 ¦ 3 ¦ 0x10 ¦ true ¦ l[INT] ¦ l.0 ¦ INT + INT ¦ INT - INT ¦ INT // INT ¦ INT % INT ¦ n ** SMALL ¦ ANY | length ¦ ANY | int
        ¦ (STR).FIND(STR) ¦ (STR).FIND(STR, INT) ¦ (STR).FIND(STR, INT, INT) ¦ STR | wordcount ¦ l | sum ¦ l.count(INT) ¦ l.index(INT) ¦ (ANY)""",
    "FIND": "find ¦ rfind ¦ count ¦ index",
    "NUM": """f ¦ n ¦ big ¦ 1e16 ¦ 0.00001 ¦ -1234.5 ¦ 1_000 ¦ INT ¦ NUM / NUM ¦ NUM * NUM ¦ NUM // NUM ¦ NUM % NUM ¦ NUM - NUM ¦ -NUM ¦ NUM | abs
        ¦ ANY | float ¦ NUM | round ¦ NUM | round(1) ¦ (NUM) | round(1, 'floor') ¦ LIST | max ¦ LIST | min""",
    "WORDS": """w ¦ d ¦ (STR).split() ¦ (STR).SPLIT(STR) ¦ (STR).SPLIT(STR, INT) ¦ (STR).SPLIT(maxsplit=INT) ¦ (STR).splitlines() ¦ STR | list
        ¦ (STR).partition(STR) ¦ (STR).rpartition(STR) ¦ d.keys()""",
    "SPLIT": "split ¦ rsplit",
    "LIST": """l ¦ w ¦ m ¦ [] ¦ WORDS ¦ [ANY, ANY] ¦ (ANY,) ¦ (ANY, ANY) ¦ LIST + LIST ¦ LIST * SMALL ¦ (LIST)[SLICE] ¦ LAZY | list ¦ LIST | sort
        ¦ LIST | sort(true, true) ¦ m | sort(attribute='role') ¦ DICT | dictsort ¦ (DICT).items() ¦ (DICT).values() ¦ range(INT, 5) | list""",
    "LAZY": """l | unique ¦ w | unique ¦ LIST | reverse ¦ LIST | select ¦ LIST | select('gt', 1) ¦ LIST | reject('TEST') ¦ LIST | map('upper')
        ¦ m | selectattr('role', '==', 'user') ¦ m | rejectattr('n') ¦ m | map(attribute='n', default=ANY) ¦ DICT | items ¦ LIST | batch(2, 0)""",
    "DICT": "d ¦ m[0] ¦ {} ¦ {STR: ANY, INT: ANY} ¦ dict(d, a=ANY) ¦ dict(LAZY) ¦ d.B ¦ missing",
    "TEST": "string ¦ defined ¦ none ¦ number ¦ integer ¦ float ¦ boolean ¦ mapping ¦ iterable ¦ sequence ¦ callable ¦ true ¦ odd ¦ lower",
    "BOOL": """true ¦ none ¦ ANY is TEST ¦ ANY is not TEST ¦ not ANY ¦ ANY == ANY ¦ ANY != ANY ¦ NUM < NUM <= NUM ¦ STR > STR ¦ LIST >= LIST ¦ ANY in ANY
        ¦ STR not in STR ¦ ANY in LAZY ¦ (STR).startswith((STR, STR)) ¦ (STR).endswith(STR) ¦ (STR).IS() ¦ INT is divisibleby 2 ¦ ANY is in l""",
    "IS": "isdigit ¦ isalpha ¦ isspace ¦ isupper ¦ isalnum",
    "VAR": "x ¦ y ¦ n ¦ ns.v",
    "ANY": """VAR ¦ STR ¦ STR ¦ NUM ¦ INT ¦ LIST ¦ DICT ¦ BOOL ¦ (ANY and ANY) ¦ (ANY or ANY) ¦ (ANY if ANY) ¦ (ANY if BOOL else ANY) ¦ (DICT).KEY
        ¦ (DICT)['KEY'] ¦ (DICT).get('KEY') ¦ (DICT).get('KEY', ANY) ¦ ANY | default(ANY) ¦ LAZY | first ¦ ('y' if LAZY) ¦ ns""",
    "KEY": "z ¦ role ¦ nothing ¦ a ¦ update",
    "SIMPLE": "VAR ¦ VAR ¦ 1 ¦ 0 ¦ 'q' ¦ VAR ~ VAR ¦ VAR is defined",
    "FIELD": "index ¦ revindex0 ¦ first ¦ last ¦ length ¦ previtem ¦ nextitem ¦ cycle(1, 2) ¦ changed(x) ¦ depth",
    "GAP": r"␀ ¦ ␣ ¦ ↵ ¦ ↵␣␣ ¦ t␣ ¦ ␣↵↵␣",
    "OPEN": "GAP{% ¦ GAP{% ¦ GAP{%- ¦ GAP{%+",
    "SHUT": "%}GAP ¦ %}GAP ¦ -%}GAP ¦ +%}GAP",
    "TURN": """{{ loop.FIELD }} ¦ BODY ¦ TURN TURN ¦ OPEN if SIMPLE SHUT OPEN break SHUT OPEN endif SHUT TURN ¦ OPEN if loop.first SHUT {% continue %}{% endif %}""",
    "BODY": """{{ SIMPLE }} ¦ OPEN set VAR = SIMPLE SHUT ¦ BODY BODY ¦ BODY BODY BODY ¦ GAP{{- SIMPLE -}}GAP ¦ GAP{# c #}GAP ¦ GAP{#- c -#}GAP
        ¦ OPEN raw %}GAP{{ x }} OPEN endraw SHUT ¦ OPEN if SIMPLE SHUT BODY OPEN elif SIMPLE SHUT BODY OPEN else SHUT BODY OPEN endif SHUT
        ¦ OPEN if SIMPLE SHUT BODY OPEN endif SHUT ¦ OPEN for x in l SHUT TURN OPEN endfor SHUT ¦ OPEN set x, y = SIMPLE, SIMPLE SHUT
        ¦ OPEN for y, x in d | items if SIMPLE SHUT TURN OPEN else SHUT BODY OPEN endfor SHUT ¦ OPEN set y | upper SHUT BODY OPEN endset SHUT
        ¦ OPEN macro g(x, y=SIMPLE) SHUT BODY OPEN endmacro SHUT BODY {{ g(1) }}{{ g(y=2) }} ¦ OPEN with x = SIMPLE SHUT BODY OPEN endwith SHUT
        ¦ OPEN filter trim SHUT BODY OPEN endfilter SHUT ¦ OPEN generation SHUT BODY OPEN endgeneration SHUT
        ¦ {% macro h() %}{{ caller(1) }}{{ varargs }}{{ kwargs }}{% endmacro %}{% call(y) h(2, k=3) %} BODY {% endcall %}
        ¦ {% for x in [l, [l]] recursive %}{{ loop(x) if x is iterable else loop.depth }}{% endfor %}""",
}
SYMBOL = re.compile(r"(?<![A-Za-z_])(" + "|".join(GRAMMAR) + r")(?![A-Za-z_])")
SPACES = str.maketrans({"␀": "", "␣": " ", "↵": "\n"})


def expand(text: str, depth: int) -> str:
    def choose(match: re.Match[str]) -> str:
        choices = GRAMMAR[match[0]].split("¦")
        recursive = SYMBOL.search(GRAMMAR[match[0]]) is not None
        return expand(random.choice(choices[:2] if depth <= 0 and recursive else choices).strip(), depth - 1)

    return SYMBOL.sub(choose, text)


def case(index: int) -> str:
    if index % 3:
        body = expand(random.choice(["{{ STR }}", "{{ ANY }}", "{{ NUM }}", "{{ LIST }}", "{{ BOOL }}"]), random.randint(1, 4))
    else:
        body = re.sub(r" ?([␀␣↵]) ?", r"\1", expand("BODY BODY", 3)).translate(SPACES)
    template = "{% set ns = namespace(v=0) %}" + body
    try:
        text = _compile_jinja_template(template).render(VARIABLES)
    except Exception:  # noqa: BLE001 - Python's own errors come through
        text = None
    # Such a text has an address in it.
    return json.dumps([template, None if text and " at 0x" in text.lower() else text], ensure_ascii=False)


def main() -> None:
    random.seed(1)
    warnings.simplefilter("ignore")
    count = int(sys.argv[1]) if sys.argv[1:] else 1500
    path = Path(sys.argv[2]) if sys.argv[2:] else Path(__file__).with_name("generated.json")
    cases = ",\n".join(case(index) for index in range(count))
    path.write_text(f'{{"variables": {json.dumps(VARIABLES)}, "cases": [\n{cases}\n]}}\n')


if __name__ == "__main__":
    main()
