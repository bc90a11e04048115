"""A project whose functions reach code in every way. Run with a folder, it prints fingerprints.

In each case, `f(x)` is what a fold and an upcaster call, and «a|b» marks an
edit from a to b. A line `# NAME.py` begins another file.
"""

import json
import re
import sys
import textwrap
from pathlib import Path

CASES = {
    "constant": "RATE = «1|2»\ndef f(x): return x * RATE",
    "dict": "def g(x): return «1|2»\nRULES = {'a': g}\ndef f(x): return RULES['a'](x)",
    "dict_order": "R = {«'a': 1, 'b': 2|'b': 2, 'a': 1»}\ndef f(x): return next(iter(R.values()))",
    "dict_of_set": "R = dict.fromkeys({'a', 'b', 'c', 'd'}, «1|2»)\ndef f(x): return R[x]",
    "lambdas": "STEPS = [lambda x: x, lambda x: lambda: «1|2»]\ndef f(x): return STEPS[1](x)()",
    "set": "KINDS = {'a', 'b', 'c', ('d', «1|2»), None}\ndef f(x): return x in KINDS",
    "set_of_functions": """
        def g(x): return 0
        def h(x): return «1|2»
        def i(x): return 3
        ALL = {g, h, i}
        def f(x): return sum(each(x) for each in ALL)
    """,
    "pattern": "import re\nWORD = re.compile('«a|b»+')\ndef f(x): return WORD.match(x)",
    "pattern_flags": "import re\nm = re.compile('a', re.«I|S»).match\ndef f(x): return m(x)",
    "dataclass": """
        from dataclasses import dataclass
        @dataclass(frozen=True, slots=True, order=True)
        class Tariff:
            rate: int
        TARIFF = Tariff(«1|2»)
        def f(x): return TARIFF.rate
    """,
    "instance": """
        from abc import ABC
        from functools import cached_property
        class Base(ABC):
            def apply(self, x): return self.rate + «1|2»
        class Tariff(Base):
            def __init__(self, rate):
                super().__init__()
                self.rate, self.me = rate, self
            @cached_property
            def twice(self): return 2 * self.rate
        apply = Tariff(1).apply
        def f(x): return apply(x)
    """,
    "named_tuple": """
        from typing import NamedTuple
        class Point(NamedTuple):
            x: int
        ORIGIN = Point(«1|2»)
        def f(x): return ORIGIN._replace(x=ORIGIN.x)
    """,
    "made_classes": """
        from collections import namedtuple
        from dataclasses import make_dataclass
        BOTH = namedtuple('P', 'x')(1), make_dataclass('D', ['x'])(«1|2»)
        def f(x): return BOTH[1].x
    """,
    "struct": """
        import msgspec
        class Tariff(msgspec.Struct):
            rate: int = 0
        ALL = [Tariff(«1|2»)]
        def f(x): return ALL[0].rate
    """,
    "enum": """
        import enum
        class Size(enum.IntFlag):
            SMALL = 1
            LARGE = 2
            def cost(self): return «1|2»
        class Colour(enum.StrEnum):
            RED = enum.auto()
        DEFAULTS = Size.SMALL, Colour.RED
        def f(x): return DEFAULTS[0].cost()
    """,
    "partial": """
        from functools import partial
        def g(x, by): return x * by
        h = partial(g, by=«1|2»)
        def f(x): return h(x)
    """,
    "default": "RATE = «1|2»\ndef f(x, rate=RATE): return rate\ndel RATE",
    "closure": "def make(by):\n    return lambda x: x * by\nf = make(«1|2»)",
    "class_attribute": "class C:\n    pass\nC._rate = «1|2»\ndef f(x): return C._rate",
    "function_attribute": "def f(x): return f.rate\nf.rate = «1|2»",
    "decorator": """
        import functools
        def scaled(g):
            @functools.wraps(g)
            def inner(x): return g(x) * «1|2»
            return inner
        @scaled
        def f(x): return x
    """,
    "cached": "import functools\n@functools.cache\ndef f(x): return «1|2»",
    "dispatched": """
        from functools import singledispatch
        @singledispatch
        def f(x): return 0
        @f.register
        def _(x: int): return «1|2»
        @f.register
        def _(x: str): return 3
    """,
    "registry": """
        RULES = {}
        def rule(g):
            RULES[g.__name__] = g
        import NAME_plugin
        def f(x): return RULES['g'](x)
        # NAME_plugin.py
        from NAME import rule
        @rule
        def g(x): return «1|2»
    """,
    "subclasses": """
        class Rule: pass
        class One(Rule):
            rate = «1|2»
        def f(x): return sum(each.rate for each in Rule.__subclasses__())
    """,
    "module_attribute": """
        import NAME_shop.tax.rates
        def f(x): return NAME_shop.tax.rates.RATE
        # NAME_shop/tax/rates.py
        RATE = «1|2»
    """,
    "whole_module": """
        import NAME_rules as rules
        def f(x): return getattr(rules, x)()
        # NAME_rules.py
        def a(): return «1|2»
    """,
    "globals": "def on_a(): return «1|2»\ndef f(x): return globals()[f'on_{x}']()",
    "inner_import": """
        def f(x):
            from NAME_shop import rates
            return rates.g(x)
        # NAME_shop/__init__.py
        # NAME_shop/rates.py
        def g(x):
            from .tax import RATE as rate
            return rate
        # NAME_shop/tax.py
        RATE = «1|2»
    """,
    "import_by_call": """
        import importlib
        def f(x): return importlib.import_module('NAME_rates').RATE
        # NAME_rates.py
        RATE = «1|2»
    """,
    "library_function": "from math import «floor|ceil» as whole\ndef f(x): return whole(x)",
    "library_instance": """
        from NAME_texts import GREETING
        def f(x): return GREETING.substitute(x=x)
        # NAME_texts.py
        import string
        WORD = '«Hello|Hi»'
        GREETING = string.Template(WORD + ' $x')
    """,
    "library_instance_changed": """
        import decimal, logging
        log, CONTEXT = logging.getLogger(__name__), decimal.Context()
        CONTEXT.prec = «1|2»
        def f(x): return log.info('x') or CONTEXT.plus(x)
    """,
    "typing": """
        from typing import Optional, Union
        Number = Union[int, «float|str»]
        def f(x: Optional[Number]) -> 'Union[int, None]': return isinstance(x, Number)
    """,
    "scalars": """
        from datetime import UTC, date, datetime, timedelta
        from decimal import Decimal
        from fractions import Fraction
        ALL = date(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC), timedelta(1), Decimal('1.0')
        MORE = b'x', 1e400, Fraction(1, «2|3»), ...
        def f(x): return ALL, MORE
    """,
    "paths": """
        import os, pathlib
        HERE, TEXT = pathlib.Path(__file__).parent / '«a|b».csv', os.path.dirname(__file__) + '/x'
        def f(x): return HERE, TEXT
    """,
    "new_unicode": "HEART = '\\U0001fa77«a|b»'\ndef f(x): return HEART + '\\U0001fa77'",
    "subscript_in_f_string": '''def f(e): return f"{e['«a|b»']}"''',
    "f_strings": r'''
        def f(e):
            return (
                f"{e!r:>{e['w']}} it's {e['«a|b»']}\n", f'{e=} "{e:}" {{', f"{e:%H'%M}" "joined",
                f"{(lambda: 1)()} { {1: 2}[1] } {1 if e else 2} {f'{e}'}", f"""{e["'"]}" {e:\n}""",
            )
    ''',
}
EVENTS = """
import NAME

class Old_NAME(gapless.Event, log="NAME", name="Sold"):
    cents: int
    def upcast(self):
        return New_NAME(cents=NAME.f(self.cents))

class New_NAME(gapless.Event, log="NAME", name="Sold", version="2.0"):
    cents: int
"""
PLAIN = """
import gapless

class Paid(gapless.Event, log="plain"):
    cents: int
    note: str = "é"
    tags: tuple[str, ...] = ()
"""
FUNCTIONS = """
from dataclasses import dataclass
import gapless
from events import Paid
from NAME import f

@dataclass
class State:
    n: int

@gapless.fold("plain")
def fold_NAME(state: State | None, event: Paid) -> State:
    return State(f(event.cents))
"""
FRAME = """
import gapless

@gapless.projection("plain", merge={"cents": "sum"}, key="note")
def frame(events):
    return events.select("note", f"{'cents'}")
"""


def write(root, cases=CASES, edited=False):
    files = {
        "events.py": PLAIN,
        "projections/frame.py": FRAME,
        "projections/plain.sql": "SELECT sum(cents) FROM plain",
    }
    for case, text in cases.items():
        name = f"by_{case}"
        text = re.sub("«(.*?)\\|(.*?)»", r"\2" if edited else r"\1", textwrap.dedent(text))
        pieces = re.split(r"(?m)^# (\S+\.py)$", f"# NAME.py\n{text}".replace("NAME", name))
        files |= dict(zip(pieces[1::2], pieces[2::2], strict=True))
        files["events.py"] += EVENTS.replace("NAME", name)
        files[f"projections/{name}.py"] = FUNCTIONS.replace("NAME", name)
        files[f"projections/sql_{name}.sql"] = f"SELECT sum(cents) FROM {name}"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, "utf-8")
    return root


def definitions_in(root):
    from gapless.core.settings import Settings
    from gapless.tables.projections import definitions

    return definitions.load(root, Settings())


if __name__ == "__main__":
    found = definitions_in(write(Path(sys.argv[1]).resolve())).good
    former = {name: sorted(getattr(each, "former", ())) for name, each in found.items()}
    print(json.dumps({"current": {n: d.fingerprint for n, d in found.items()}, "former": former}))
