"""Parses the specification. api/README.md describes the language."""

import re
from dataclasses import dataclass, field
from pathlib import Path

CLASSES = ("local", "cached", "posted", "checked", "waited", "refused")
# These only decide what is generated. The others become flags of the call's descriptor.
GENERATOR_FLAGS = {"client", "worker", "early", "emulated", "default_stream", "caller"}
FLAGS = {*GENERATOR_FLAGS, "blocks", "work", "metered", "exposes"}
RULE = re.compile(r"(?P<how>\w+)(?:\[(?P<count>.*)\])?")


class SpecError(Exception):
    pass


@dataclass(frozen=True)
class Rule:
    how: str
    count: str | None = None
    when: str | None = None


@dataclass
class Entry:
    name: str
    family: str
    cost: str
    opcode: int | None = None
    flags: set[str] = field(default_factory=set)
    rules: dict[str, Rule] = field(default_factory=dict)
    alias: str | None = None
    reason: str | None = None


@dataclass
class Spec:
    entries: dict[str, Entry] = field(default_factory=dict)
    structs: dict[str, dict[str, Rule]] = field(default_factory=dict)

    def add(self, entry: Entry) -> None:
        if entry.name in self.entries:
            raise SpecError(f"{entry.name} is listed twice")
        if entry.opcode is not None and any(entry.opcode == other.opcode for other in self.entries.values()):
            raise SpecError(f"opcode {entry.opcode} is taken")
        self.entries[entry.name] = entry


def _rule(text: str, when: str | None = None) -> Rule:
    match = RULE.fullmatch(text)
    if not match:
        raise SpecError(f"cannot read the rule {text!r}")
    return Rule(match["how"], match["count"], when)


def _call(text: str, family: str) -> Entry:
    head, _, alias = text.partition(" = ")
    opcode, name, cost, *words = head.split()
    if cost not in CLASSES:
        raise SpecError(f"{cost!r} is not a class")
    entry = Entry(name, family, cost, None if opcode == "-" else int(opcode), alias=alias.strip() or None)
    if alias and not alias.strip().isidentifier():
        raise SpecError(f"{alias!r} is not the name of a function. C belongs in src/client/api, with the flag client")
    for word in words:
        parameter, is_rule, rule = word.partition(":")
        if is_rule:
            entry.rules[parameter] = _rule(rule)
        elif word in FLAGS:
            entry.flags.add(word)
        else:
            raise SpecError(f"{word!r} is neither a flag nor a rule")
    return entry


def _statement(spec: Spec, text: str, family: str) -> None:
    keyword, _, rest = text.partition(" ")
    if keyword == "refuse":
        _, reason, names = rest.split('"')
        for name in names.split():
            spec.add(Entry(name, family, "refused", reason=reason))
    elif keyword == "member":
        head, _, when = rest.partition(" when ")
        struct, path, *how = head.split()
        spec.structs.setdefault(struct, {})[path] = _rule(how[0] if how else "auto", when.strip() or None)
    else:
        spec.add(_call(text, family))


def read_spec(folder: Path) -> Spec:
    spec = Spec()
    for path in sorted(folder.glob("*.api")):
        text = re.sub(r"(?m)^#.*$", "", path.read_text())
        for statement in re.finditer(r"(?m)^\S.*(?:\n +\S.*)*", text):
            try:
                _statement(spec, " ".join(statement[0].split()), path.stem)
            except (SpecError, ValueError) as error:
                line = text.count("\n", 0, statement.start()) + 1
                raise SpecError(f"{path}:{line}: {error}") from error
    return spec
