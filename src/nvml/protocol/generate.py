"""Writes the code that forwards the functions of queries.txt. Usage: generate.py NVML_INCLUDE OUTPUT

It needs api/ on PYTHONPATH, for the reader of headers.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

from generator.header import Header, Parameter

HERE = Path(__file__).resolve().parent
BY_VALUE = ("device", "value", "length")


@dataclass(frozen=True)
class Query:
    opcode: int
    kinds: list[str]


def read_queries(header: Header) -> dict[str, Query]:
    queries: dict[str, Query] = {}
    for line in (HERE / "queries.txt").read_text().splitlines():
        if not line.strip() or line.startswith("#"):
            continue
        opcode, name, *kinds = line.split()
        if name not in header.functions:
            sys.exit(f"queries.txt: nvml.h does not declare {name}. Run `make setup` for the header that this needs.")
        if len(kinds) != len(header.functions[name]):
            sys.exit(f"queries.txt: {name} has {len(header.functions[name])} parameters, not {len(kinds)}")
        queries[name] = Query(int(opcode), kinds)
    return queries


def describe(function: str, parameter: Parameter, word: str) -> str:
    kind, _, size = word.partition("=")
    if parameter.type.endswith("*") == (kind in BY_VALUE) or (parameter.type == "nvmlDevice_t") != (kind == "device"):
        sys.exit(f"queries.txt: {function}: `{parameter.declaration}` cannot be of kind {kind}")
    size = size or f"sizeof({parameter.type.removesuffix('*')})"
    return f"{{QUERY_{kind.upper()}, {size}}}"


def signature(name: str, parameters: list[Parameter]) -> str:
    return f"nvmlReturn_t {name}({', '.join(each.declaration for each in parameters) or 'void'})"


def write_table(header: Header, queries: dict[str, Query]) -> list[str]:
    """query_table, which both ends use."""
    lines, rows = ['#include "nvml/protocol/query.h"'], []
    for name, query in queries.items():
        parameters = header.functions[name]
        described = ", ".join(describe(name, *pair) for pair in zip(parameters, query.kinds, strict=True))
        arguments = ", ".join(f"({each.type})arguments[{i}]" for i, each in enumerate(parameters))
        lines.append(f"static nvmlReturn_t invoke_{query.opcode}(void *function, const uintptr_t *arguments)")
        lines.append(f"{{ return ((__typeof__(&{name}))function)({arguments}); }}")
        rows.append(f'    [{query.opcode}] = {{"{name}", invoke_{query.opcode}, {len(parameters)}, {{{described}}}}},')
    return [*lines, "const struct query query_table[QUERY_OPCODES] = {", *rows, "};"]


def write_forwarders(header: Header, queries: dict[str, Query]) -> list[str]:
    """remote_NAME for each query, which has the server answer it."""
    lines = ["#pragma once", '#include "nvml/library/session.h"']
    for name, query in queries.items():
        arguments = ", ".join(f"(uintptr_t){each.name}" for each in header.functions[name])
        lines.append("static inline " + signature(f"remote_{name}", header.functions[name]))
        lines.append(f"{{ return session_query({query.opcode}, (const uintptr_t[]){{{arguments}}}); }}")
    return lines


def write_exports(header: Header, queries: dict[str, Query]) -> list[str]:
    """Every function of NVML, as a weak symbol, so that one which is written by hand in library/ takes its place."""
    lines = ['#include "generated/nvml_remote.h"', '#pragma GCC diagnostic ignored "-Wunused-parameter"']
    for name, parameters in header.functions.items():
        if name.startswith("nvml") and name != "nvmlErrorString":
            forwarded = f"remote_{name}({', '.join(each.name for each in parameters)})"
            lines.append("__attribute__((weak)) " + signature(name, parameters))
            lines.append(f"{{ return {forwarded if name in queries else 'session_refuse(__func__)'}; }}")
    return lines


def main() -> None:
    include, output = map(Path, sys.argv[1:])
    header = Header(HERE / "api.h", [include])
    queries = read_queries(header)
    writers = {"nvml_table.c": write_table, "nvml_remote.h": write_forwarders, "nvml_exports.c": write_exports}
    output.mkdir(parents=True, exist_ok=True)
    for name, write in writers.items():
        (output / name).write_text("\n".join(write(header, queries)) + "\n")


if __name__ == "__main__":
    main()
