"""Writes the typed functions around the codec, at both ends, and the client's exports."""

import re

from .header import PER_THREAD, Header, Parameter
from .spec import Entry, Spec
from .tables import argument, on_wire, slot

# What a hand-written client_NAME receives after the function's own parameters, by flag.
EXTRA_PARAMETERS = {"default_stream": "CUstream default_stream", "caller": "const void *caller"}


def _declare(parameters: list[Parameter], first: str = "") -> str:
    return ", ".join(filter(None, [first, *(p.declaration for p in parameters)])) or "void"


def _names(parameters: list[Parameter]) -> str:
    return ", ".join(p.name for p in parameters)


def _slots(header: Header, parameters: list[Parameter]) -> str:
    return f"(uint64_t[]){{{', '.join(slot(header, p) for p in parameters) or 0}}}"


def exports(header: Header, spec: Spec) -> dict[str, Entry | None]:
    """Every symbol of the client, with its entry if the specification has one."""
    names = {name for name in [*header.functions, *spec.entries] if name.startswith("cu")}
    return {name: spec.entries.get(PER_THREAD.sub("", name)) for name in sorted(names)}


def _is_submitted(header: Header, entry: Entry) -> bool:
    """Whether other calls may have to come first: see src/client/memory/submit.h."""
    names_function = any(p.type in ("CUfunction", "CUkernel") for p in header.functions[entry.name])
    return bool(entry.flags & {"work", "exposes"}) or (names_function and entry.name != "ydDescribeFunction")


def _remote_functions(header: Header, entry: Entry, through: str) -> str:
    name, parameters = entry.name, header.functions[entry.name]
    forward = ", ".join(["OPTIONS(0)", *(p.name for p in parameters)])
    return (
        f"static inline CUresult remote_{name}_with({_declare(parameters, 'struct call_options options_')})\n"
        f"{{ return {through}(&wire_calls[OP_{name}], options_, {_slots(header, parameters)}); }}\n"
        f"static inline CUresult remote_{name}({_declare(parameters)}) {{ return remote_{name}_with({forward}); }}"
    )


def write_remote_header(header: Header, spec: Spec) -> list[str]:
    plain = (_remote_functions(header, e, "call_remote") for e in on_wire(spec) if not _is_submitted(header, e))
    return ["#pragma once", '#include "client/rpc/call.h"', *plain]


def write_submit_header(header: Header, spec: Spec) -> list[str]:
    submitted = (_remote_functions(header, e, "submit_call") for e in on_wire(spec) if _is_submitted(header, e))
    return ["#pragma once", '#include "client/memory/submit.h"', '#include "generated/remote.h"', *submitted]


def write_client_header(header: Header, spec: Spec) -> list[str]:
    lines = ["#pragma once", '#include "generated/submit.h"']
    for entry in spec.entries.values():
        if entry.reason:
            continue
        name, parameters = entry.name, header.functions[entry.name]
        extras = [declaration for flag, declaration in EXTRA_PARAMETERS.items() if flag in entry.flags]
        head = f"CUresult client_{name}({', '.join([_declare(parameters), *extras])})"
        if "client" in entry.flags:
            lines.append(f"{head};")
        elif name.startswith("cu") and not entry.alias:
            lines.append(f"static inline {head} {{ return remote_{name}({_names(parameters)}); }}")
    return lines


def _observed(symbol: str, entry: Entry, parameters: list[Parameter], call: str) -> str:
    """The export's twin for profiles, which keeps their code and stack space out of the usual path."""
    members = "".join(f"{p.declaration}; " for p in parameters) or "int none;"
    is_query = int(entry.cost in ("local", "cached") and symbol != "cuInit")
    declared = ", ".join([*(p.declaration for p in parameters), "const void *caller_"])
    call = call.replace("__builtin_return_address(0)", "caller_")
    return (
        f"__attribute__((cold, noinline)) static CUresult observed_{symbol}({declared}) {{ "
        f"struct {{ {members} }} given_ = {{{_names(parameters) or 0}}}; "
        f'struct observed_call call_ = {{.name = "{symbol}", .parameters = &given_, .caller = caller_, '
        f".is_query = {is_query}}}; "
        f'calls_enter(&call_); return entry_leave("{symbol}", calls_leave(&call_, {call})); }}'
    )


def _export(header: Header, symbol: str, entry: Entry | None) -> str:
    parameters = header.functions.get(symbol, [])
    head = f"ENTRY_EXPORT CUresult {symbol}({_declare(parameters)})"
    if entry is None or entry.reason:
        reason = entry.reason if entry else "this version of Yonder does not know it"
        return f'{head} {{ static atomic_flag said; return entry_refuse(&said, "{symbol}", "{reason}"); }}'
    own = "CU_STREAM_PER_THREAD" if PER_THREAD.search(symbol) else "CU_STREAM_LEGACY"
    values = {"default_stream": own, "caller": "__builtin_return_address(0)"}
    arguments = [*(p.name for p in parameters), *(values[flag] for flag in EXTRA_PARAMETERS if flag in entry.flags)]
    body = f"client_{entry.alias or entry.name}({', '.join(arguments)})"
    streams = [f"{p.name} = stream_resolve({p.name}, {own}), " for p in parameters if p.type == "CUstream"]
    call = f"({''.join(streams)}{body})"
    if "early" not in entry.flags:
        call = f"session_ready ? {call} : session_refusal()"
    plain = f'return entry_leave("{symbol}", {call});'
    forward = ", ".join([*(p.name for p in parameters), "__builtin_return_address(0)"])
    observed = f"if (observing()) return observed_{symbol}({forward});"
    return f"{_observed(symbol, entry, parameters, call)}\n{head} {{ {observed} {plain} }}"


def _procedures(symbols: dict[str, Entry | None], versions: dict[tuple[str, bool], list[int]]) -> list[str]:
    """The table behind cuGetProcAddress, sorted by name and then from the newest variant."""
    variants: dict[tuple[str, bool], list[str]] = {}
    for symbol in sorted(symbols, key=lambda s: PER_THREAD.sub("", s)):
        base = re.sub(r"_v\d$", "", PER_THREAD.sub("", symbol))
        variants.setdefault((base, bool(PER_THREAD.search(symbol))), []).append(symbol)
    emulated = {symbol for symbol, entry in symbols.items() if entry and "emulated" in entry.flags}
    return [
        f'{{"{base}", {version}, {int(per_thread)}, {int(symbol in emulated)}, (void *){symbol}}},'
        for (base, per_thread), found in sorted(variants.items())
        for symbol, version in zip(reversed(found), reversed(versions.get((base, per_thread), [0])), strict=False)
    ]


def write_client(header: Header, spec: Spec, versions: dict[tuple[str, bool], list[int]]) -> list[str]:
    symbols = exports(header, spec)
    return [
        *(f'#include "{path}.h"' for path in ("client/entry", "client/state/session", "client/work/stream")),
        '#include "generated/client.h"',
        '#pragma GCC diagnostic ignored "-Wunused-parameter"',
        *(_export(header, symbol, entry) for symbol, entry in symbols.items()),
        "const struct entry_procedure entry_procedures[] = {",
        *_procedures(symbols, versions),
        "};",
        "const size_t entry_procedure_count = sizeof entry_procedures / sizeof *entry_procedures;",
    ]


def write_error_names(header: Header) -> list[str]:
    cases = (f'case {name}: return "{name}";' for name in header.enumerators("CUresult"))
    return ["const char *wire_error_name(CUresult error) { switch (error) {", *cases, "} return NULL; }"]


def _driver_functions(spec: Spec) -> list[str]:
    return [name for name, entry in spec.entries.items() if not entry.reason and name.startswith("cu")]


def _has_handler(entry: Entry) -> bool:
    return "worker" in entry.flags or entry.name.startswith("yd")


def write_driver_header(header: Header, spec: Spec) -> list[str]:
    members = (f"CUresult (*{name})({_declare(header.functions[name])});" for name in _driver_functions(spec))
    return ["#pragma once", '#include "wire/call.h"', "struct driver {", *members, "};"]


def write_worker_header(header: Header, spec: Spec) -> list[str]:
    return [
        "#pragma once",
        '#include "worker/core/job.h"',
        "/* Runs the call's handler, or the driver's function if it has none. */",
        "CUresult worker_invoke(struct job *job, enum opcode opcode, const uint64_t *arguments);",
        *(
            f"CUresult worker_{entry.name}({_declare(header.functions[entry.name], 'struct job *job')});"
            for entry in filter(_has_handler, on_wire(spec))
        ),
    ]


def write_worker(header: Header, spec: Spec) -> list[str]:
    lines = ['#include "generated/worker.h"', "const struct driver_symbol driver_symbols[] = {"]
    lines += [f'{{"{name}", offsetof(struct driver, {name})}},' for name in _driver_functions(spec)]
    lines += ["{0}};", "CUresult worker_invoke(struct job *job, enum opcode opcode, const uint64_t *arguments)"]
    lines.append("{ switch (opcode) {")
    for entry in on_wire(spec):
        arguments = [argument(header, p, i) for i, p in enumerate(header.functions[entry.name])]
        if _has_handler(entry):
            call = f"worker_{entry.name}({', '.join(['job', *arguments])})"
        else:
            call = f"driver.{entry.name}({', '.join(arguments)})"
        lines.append(f"case OP_{entry.name}: return {call};")
    return [*lines, "default: return CUDA_ERROR_NOT_SUPPORTED; } }"]
