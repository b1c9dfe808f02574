"""Writes the descriptors that the codec walks."""

import re

from pycparser import c_ast

from .header import Header, Node, Parameter
from .spec import GENERATOR_FLAGS, Entry, Rule, Spec, SpecError

HANDLES = {
    "CUcontext": "CONTEXT",
    "CUgreenCtx": "GREEN",
    "CUstream": "STREAM",
    "CUevent": "EVENT",
    "CUmodule": "MODULE",
    "CUlibrary": "LIBRARY",
    "CUfunction": "FUNCTION",
    "CUkernel": "KERNEL",
    "CUlinkState": "LINKER",
    "CUarray": "ARRAY",
    "CUmipmappedArray": "MIPMAP",
    "CUtexref": "TEXREF",
    "CUsurfref": "SURFREF",
    "CUgraph": "GRAPH",
    "CUgraphNode": "NODE",
    "CUgraphExec": "EXEC",
    "CUmemoryPool": "POOL",
    "CUuserObject": "USER_OBJECT",
    "CUdevResourceDesc": "RESOURCES",
    "CUmemGenericAllocationHandle": "ALLOCATION",
    "CUdevice": "DEVICE",
}
PASSING = {
    "in": "PASS_IN",
    "out": "PASS_OUT",
    "inout": "PASS_IN | PASS_OUT",
    "raw_in": "PASS_IN",
    "raw_out": "PASS_OUT",
    "kept": "PASS_OUT",
    "new": "PASS_IN | PASS_NEW",
    "drop": "PASS_DROP",
    "setting": "PASS_SETTING",
    "value": "0",
    "address": "PASS_ADDRESS",
}


def is_struct(header: Header, node: Node) -> bool:
    return isinstance(header.resolve(node), c_ast.Struct | c_ast.Union)


def argument(header: Header, parameter: Parameter, index: int) -> str:
    """The C expression that reads a parameter back from its 64-bit slot."""
    if is_struct(header, parameter.node):
        return f"*(const {parameter.type} *)arguments[{index}]"
    if parameter.type == "float":
        return f"wire_to_float(arguments[{index}])"
    return f"({parameter.type})arguments[{index}]"


def slot(header: Header, parameter: Parameter) -> str:
    """The C expression that puts a parameter into its 64-bit slot."""
    if parameter.type == "float":
        return f"wire_from_float({parameter.name})"
    return f"(uint64_t){'&' if is_struct(header, parameter.node) else ''}{parameter.name}"


class Tables:
    def __init__(self, header: Header, spec: Spec) -> None:
        self.header = header
        self.lines: list[str] = []
        self.shapes: dict[str, str] = {}
        self.struct_rules = {header.resolve(header.typedefs[name]).name: rules for name, rules in spec.structs.items()}

    def handle(self, node: Node) -> str | None:
        return next((f"KIND_{HANDLES[name]}" for name in self.header.names(node) if name in HANDLES), None)

    def function(self, returns: str, expression: str, preamble: str) -> str:
        name = f"rule_{len(self.lines)}"
        self.lines.append(
            f"static {returns} {name}(const void *self, const uint64_t *arguments)\n"
            f"{{ (void)self, (void)arguments; {preamble} return {expression}; }}"
        )
        return name

    def define_shape(self, fields: list[str]) -> str:
        if not fields:
            return "NULL"
        name = f"shape_{len(self.lines)}"
        self.lines.append(f"static const struct wire_field {name}[] = {{{', '.join(fields)}, {{0}}}};")
        return name

    def shape(self, node: Node) -> str:
        """The list of what needs care inside one value of a type."""
        kind = self.handle(node)
        resolved = self.header.resolve(node)
        if not kind and not is_struct(self.header, node):
            if isinstance(resolved, c_ast.PtrDecl):
                raise SpecError("a pointer to a pointer needs a rule")
            return "NULL"
        name = self.header.names(node)[0]
        if name not in self.shapes:
            fields = [f"{{.type = FIELD_HANDLE, .kind = {kind}}}"] if kind else self.members(name, resolved, "", None)
            self.shapes[name] = self.define_shape(fields)
        return self.shapes[name]

    def members(self, outer: str, struct: Node, prefix: str, when: str | None, shared: bool = False) -> list[str]:
        rules = self.struct_rules.get(self.header.resolve(self.header.typedefs[outer]).name, {})
        shared = shared or isinstance(struct, c_ast.Union)
        fields = []
        for member in struct.decls:
            path = prefix + (member.name or "")
            rule = rules.get(path, Rule("auto")) if member.name else Rule("auto")
            resolved = self.header.resolve(member.type)
            inline = isinstance(resolved, c_ast.Union) or not self.header.names(member.type)
            if rule.how == "value":
                continue
            if is_struct(self.header, member.type) and inline:
                fields += self.members(outer, resolved, path + "." * bool(member.name), rule.when or when, shared)
            elif described := self.member(outer, path, member.type, rule):
                if condition := rule.when or when:
                    described += f", .when = {self.function('bool', condition, f'const {outer} *s = self; (void)s;')}"
                elif shared:
                    raise SpecError(f"{outer}.{path} is in a union and needs a condition")
                fields.append(f"{{.offset = offsetof({outer}, {path}), {described}}}")
        return fields

    def member(self, outer: str, path: str, node: Node, rule: Rule) -> str | None:
        if rule.how == "device_byte":
            return ".type = FIELD_DEVICE_BYTE"
        if kind := ("KIND_DEVICE" if rule.how == "device" else self.handle(node)):
            return f".type = FIELD_HANDLE, .kind = {kind}"
        if is_struct(self.header, node):
            shape = self.shape(node)
            return None if shape == "NULL" else f".type = FIELD_STRUCT, .items.shape = {shape}"
        pointer = self.header.resolve(node)
        if not isinstance(pointer, c_ast.PtrDecl):
            return None
        if rule.how not in ("array", "bytes") or not rule.count:
            raise SpecError(f"{outer}.{path} is a pointer and needs a rule")
        count = self.function("size_t", rule.count, f"const {outer} *s = self;")
        items = f"1, NULL, {count}" if rule.how == "bytes" else self.items(pointer.type, count)
        return f".type = FIELD_POINTER, .items = {{{items}}}"

    def items(self, target: Node, count: str) -> str:
        return f"{self.header.size(target)}, {self.shape(target)}, {count}"

    def count(self, expression: str | None, parameters: list[Parameter]) -> str:
        if expression is None:
            return "NULL"
        if expression == "string":
            return "wire_string"
        used = [(i, p) for i, p in enumerate(parameters) if re.search(rf"\b{p.name}\b", expression)]
        preamble = " ".join(f"{p.declaration} = {argument(self.header, p, i)};" for i, p in used)
        return self.function("size_t", re.sub(r"^\*(\w+)$", r"\1 ? *\1 : 0", expression), preamble)

    def parameter(self, entry: Entry, parameter: Parameter, parameters: list[Parameter]) -> str:
        node, rule = parameter.node, entry.rules.get(parameter.name)
        if kind := self.handle(node):
            return f"{{.passing = {PASSING[rule.how] if rule else 0}, .kind = {kind}}}"
        if is_struct(self.header, node):
            return f"{{.passing = PASS_IN | PASS_REQUIRED, .items = {{{self.items(node, 'NULL')}}}}}"
        if parameter.type == "CUdeviceptr":
            rule = rule or Rule("address")
        by_value = rule and rule.how in ("value", "setting", "address")
        if by_value or not isinstance(self.header.resolve(node), c_ast.PtrDecl):
            return f"{{.passing = {PASSING[rule.how] if rule else 0}}}"
        if not rule:
            if parameter.type.endswith("void *") or not isinstance(node, c_ast.PtrDecl):
                raise SpecError(f"{parameter.name} needs a rule")
            constant = parameter.type.startswith("const")
            rule = Rule("in" if constant else "out", "string" if parameter.type == "const char *" else None)
        count = self.count(rule.count, parameters)
        if rule.how == "kept":
            field = f"{{.type = FIELD_POINTER, .items = {{{self.items(node.type.type, count)}}}}}"
            items = f"sizeof(void *), {self.define_shape([field])}, NULL"
        elif rule.how.startswith("raw"):
            items = f"{self.header.size(node.type)}, NULL, {count}"
        else:
            items = self.items(node.type, count)
        return f"{{.passing = {PASSING[rule.how]}, .items = {{{items}}}}}"

    def call(self, entry: Entry) -> str:
        parameters = self.header.functions[entry.name]
        if unknown := set(entry.rules) - {p.name for p in parameters}:
            raise SpecError(f"there is no parameter {', '.join(unknown)}")
        described = [self.parameter(entry, p, parameters) for p in parameters]
        self.lines.append(
            f"static const struct wire_parameter of_{entry.name}[] = {{{', '.join(described) or '{0}'}}};"
        )
        own = {"own"} if entry.name.startswith("yd") else set()
        flags = " | ".join(f"CALL_{flag.upper()}" for flag in sorted(entry.flags - GENERATOR_FLAGS | own))
        return (
            f'[OP_{entry.name}] = {{"{entry.name}", OP_{entry.name}, COST_{entry.cost.upper()}, {flags or 0}, '
            f"{len(parameters)}, of_{entry.name}}},"
        )


def on_wire(spec: Spec) -> list[Entry]:
    return sorted((e for e in spec.entries.values() if e.opcode is not None), key=lambda e: e.opcode or 0)


def write_opcodes(spec: Spec) -> list[str]:
    return ["#pragma once", "enum opcode {", *(f"OP_{e.name} = {e.opcode}," for e in on_wire(spec)), "OP_LIMIT };"]


def write_tables(header: Header, spec: Spec) -> list[str]:
    tables = Tables(header, spec)
    calls = []
    for entry in on_wire(spec):
        try:
            calls.append(tables.call(entry))
        except SpecError as error:
            raise SpecError(f"{entry.name}: {error}") from error
    return ['#include "wire/call.h"', *tables.lines, "const struct wire_call wire_calls[OP_LIMIT] = {", *calls, "};"]
