"""Seeded JSON payloads that two parsers could read in different ways."""

import random

from gapless.schema.log_schema import parse_type
from gapless.schema.types import ArrayType, DecimalType, StructType

COLUMNS = parse_type(
    "struct<s:string,i:bigint,x:double,b:boolean,d:date,t:timestamp,y:binary,m:decimal(12,2),"
    "w:decimal(38,10),a:array<bigint>,o:struct<k:bigint,m:decimal(5,0),t:timestamp>,"
    'n:array<struct<s:string,l:array<array<decimal(9,3)>>,d:date>>,`é "`:array<string>>'
).fields
WORDS = r"""null true false NaN -NaN Inf -Inf Infinity -Infinity +Infinity INF +INF -INF nan -0 -0.0
    01 1. .5 +1 1e 0x10 1e400 -1e400 1e-400 4.9e-324 9223372036854775807 9223372036854775808
    -9223372036854775808 -9223372036854775809 999999999999 1000000000000 [] {} [null] [[]] [1,]
    "" "NaN" "+INF" "-Infinity" "true" "\ud800" "\udc00" "a\ud83d\ude00" "\udc00\ud800" "\u0000"
    "\x" "\/\b\f\n\r\t\\u001f\u001f\u007f" "é😀" "١٢" "12,50" "1\u002c5" "1\u006599" "1e0x1" "}\n{"
    'a' {"a":1,"a":[2.50,{"😀":"\u000b"}]} NaN.5 Infinity.0 1e+-1 "1e+-1" "1e" "-" "." 1E2
    {"\x":1} "1e-999" """.split()  # noqa: SIM905
_ZONES = """Z z UTC UT GMT GMT0 +1 -01 +0130 +01:30 -1:30 +01:3 +1:3 +01:30:15 +1:30:15 +013015
    +18:00 +18:01 -17:59 +23:00 +01:60 +130 UTC+1 GMT-01:30 UT+0130 UTCZ GMT+0 PST EST IST BST
    Europe/Paris America/New_York europe/paris Etc/GMT+5 ROC ../etc +01:00Z""".split()  # noqa: SIM905
_NOISE = [b"\n", b"\r\n", b" ", b"\0", b"\xff", b"\xed\xa0\x80", b"\xef\xbb\xbf", b"\xc3", b"\x0c"]
_NOISE += [b"{}", b"}{", b"}\n{", b"\n{}", b"{", b"}", b"[", b"]", b'"', b"\\", b",", b":", b"/**/"]


def payloads(seed, count, hostility=0.05, columns=COLUMNS):
    chance = random.Random(seed)
    return [_Writer(chance, hostility).payload(StructType(columns)) for _ in range(count)]


class _Writer:
    def __init__(self, chance, hostility):
        self.chance, self.pick, self.hostility = chance, chance.choice, hostility

    def odd(self, times=1):
        return self.chance.random() < self.hostility * times

    def digits(self, *counts):
        return "".join(self.chance.choices("00123456789", k=self.pick(counts)))

    def payload(self, row):
        data = self.members(row).encode()
        while self.odd():
            at = self.pick([0, len(data), self.chance.randrange(len(data) + 1)])
            cut = [data[:at], data[at:], data + data, data[:at] + self.pick(_NOISE) + data[at:]]
            data = self.pick([*cut, cut[-1], cut[-1], b"[" + data + b"]"])
        return data

    def members(self, of):
        names = self.chance.sample(list(of.fields), min(len(of.fields), self.pick([1, 2, 3, 3])))
        pairs = [(name, self.value(of.fields[name])) for name in names]
        while self.odd(2):
            name = self.pick(names)
            other = (self.pick([name, name.upper(), "z"]), self.value(of.fields[name]))
            pairs.insert(self.pick([0, len(pairs)]), other)
        gap = self.pick([" ", "\n", "\t\r"]) if self.odd() else ""
        named = ((name.replace('"', '\\"'), value) for name, value in pairs)
        return "{" + ",".join(f'{gap}"{name}":{gap}{value}{gap}' for name, value in named) + "}"

    def value(self, of):
        if self.odd(0.03):
            deep, long = self.pick([300, 997, 998, 999]), "1" * self.pick([400, 1000, 1001])
            return self.pick(["[" * deep + "]" * deep, long, f"0.{long[1:]}", f'"{long}"'])
        if self.odd():
            return self.pick(WORDS)
        if self.odd(0.5):
            return self.value(self.pick(list(COLUMNS.values())))
        if self.chance.random() < 0.1:
            return "null"
        if isinstance(of, StructType):
            return self.members(of)
        if isinstance(of, ArrayType):
            return f"[{','.join(self.value(of.element) for _ in range(self.pick([0, 1, 3])))}]"
        if isinstance(of, DecimalType):
            return self.pick(["{}", '"{}"']).format(self.number(of.scale))
        return getattr(self, str(of))()

    def number(self, scale):
        if not self.odd(4):
            return f"{self.pick(['', '-'])}{int(self.digits(1, 4))}.{self.digits(scale) or 0}"
        fraction = self.pick(["", ".", ".00", "." + "0" * 11, "." + "0" * 30, "." + "9" * 30])
        exponent = self.pick(["", "", f"e{self.pick([1, -1, -3, 9, 30, 70, 77, -80])}", "E+02"])
        whole = self.pick(["", "", "-", "+"]) + self.digits(0, 1, 1, 3, 10, 11, 28, 29, 38, 76)
        return whole + (fraction and fraction + self.digits(0, 1, 3)) + exponent

    def string(self):
        return f'"{self.pick(["a", "", "é", "x: y", "12e45", "{[", "a-0,"])}{self.digits(0, 3)}"'

    def boolean(self):
        return self.pick(["true", "false"])

    def bigint(self):
        return str(self.chance.randint(-(limit := 2 ** self.pick([4, 40, 63])), limit - 1))

    def double(self):
        any_size = self.chance.uniform(-1, 1) * 10.0 ** self.chance.randint(-320, 308)
        return self.number(20) if self.odd(4) else repr(self.pick([any_size, self.chance.random()]))

    def binary(self):
        parts = ["AP8=", "AA==", "AP9=", "AA=", "A", " ", "\\n", "-_-_", "====", "é"]
        more = self.chance.choices(parts, k=self.pick([1, 2])) if self.odd(4) else ["AQ=="]
        return f'"{"aZ+/" * self.pick([0, 2])}{"".join(more)}"'

    def date(self):
        return self.mangled(self.day())

    def timestamp(self):
        if self.odd():
            return str(int(self.digits(1, 10, 12, 13, 20)))
        clock = f"{self.chance.randrange(24):02}:{self.chance.randrange(60):02}:07"
        if self.odd(2):
            clock = self.pick(
                ["1", "1:2", "1:2:3", "02:30:00", "24:00:00", "23:59:60", "01:02:03."]
            )
        fraction = self.pick(["", f".{self.digits(1, 3, 6, 7 if self.odd(4) else 6)}"])
        zone = self.pick(["", " "]) + self.pick(_ZONES) if self.odd(6) else "Z"
        return self.mangled(f"{self.day()}{self.pick('T ')}{clock}{fraction}{zone}")

    def day(self):
        if self.odd(3):
            years = ["0000", "-0001", "1582", "1900", "+12024", "294247", "5881580", "024", "2024"]
            rests = ["", "-3", "-2-29", "-02-29", "-10-10", "-03-31", "-10-27", "-13-01", "0301"]
            return self.pick(years) + self.pick(rests)
        year, month, day = (self.chance.randint(1, most) for most in (9999, 12, 28))
        return f"{self.pick([year, 2024]):04}-{month:02}-{day:02}"

    def mangled(self, text):
        if self.odd(2):
            at = self.pick([0, len(text), self.chance.randrange(len(text))])
            extra = self.pick([" ", "T", "GMT", "\\t", "\\u007f", "0", "-", ":", ".", "x", "٢"])
            text = self.pick([text[:at], text[:at] + extra + text[at:]])
        return f'"{text}"'
