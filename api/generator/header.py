"""Reads functions and types from C headers."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pycparser import c_ast, c_generator, c_parser

Node = Any  # pycparser's syntax tree is untyped

PER_THREAD = re.compile(r"_pt(sz|ds)$")

# pycparser reads ISO C only, so the C library's headers give way to these.
STAND_INS = {
    "stdlib.h": "typedef unsigned long size_t;",
    "stdint.h": "typedef unsigned long uint64_t; typedef unsigned uint32_t; typedef unsigned char uint8_t;",
}


@dataclass(frozen=True)
class Parameter:
    name: str
    node: Node
    declaration: str

    @property
    def type(self) -> str:
        return self.declaration.removesuffix(self.name).strip()


class Header:
    def __init__(self, source: Path, include_folders: list[Path]) -> None:
        self.functions: dict[str, list[Parameter]] = {}
        self.typedefs: dict[str, Node] = {}
        self._render = c_generator.CGenerator().visit
        self._bodies: dict[str, Node] = {}
        first: dict[str, list[Parameter]] = {}
        for node in c_parser.CParser().parse(_preprocess(source, include_folders)).ext:
            if isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.Struct) and node.type.decls:
                self._bodies[node.type.name] = node.type
            elif isinstance(node, c_ast.Typedef):
                self.typedefs[node.name] = node.type
            elif isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.FuncDecl):
                named = [p for p in node.type.args.params if p.name]
                parameters = [Parameter(p.name, p.type, self._render(p)) for p in named]
                # A function and its per-thread variant may name their parameters differently: the first counts.
                self.functions[node.name] = first.setdefault(PER_THREAD.sub("", node.name), parameters)

    def names(self, node: Node) -> list[str]:
        """The chain of typedef names that a type goes through, outermost first."""
        if isinstance(node, c_ast.TypeDecl) and isinstance(node.type, c_ast.IdentifierType):
            name = " ".join(node.type.names)
            return [name, *(self.names(self.typedefs[name]) if name in self.typedefs else [])]
        return []

    def resolve(self, node: Node) -> Node:
        """The pointer, array, struct, union, enum or basic type behind any typedefs."""
        known = [name for name in self.names(node) if name in self.typedefs]
        last = self.typedefs[known[-1]] if known else node
        found = last.type if isinstance(last, c_ast.TypeDecl) else last
        # A struct's body may follow its typedef.
        return self._bodies.get(found.name, found) if isinstance(found, c_ast.Struct) and not found.decls else found

    def size(self, node: Node) -> str:
        """A C expression for the size of a type, taking void as a byte."""
        if isinstance(node, c_ast.PtrDecl):
            return "sizeof(void *)"
        name = self.names(node)[0]
        return "1" if name == "void" else f"sizeof({name})"

    def enumerators(self, name: str) -> list[str]:
        return [value.name for value in self.resolve(self.typedefs[name]).values.enumerators]


def _preprocess(source: Path, include_folders: list[Path]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in STAND_INS.items():
            Path(folder, name).write_text(f"#pragma once\n{text}\n")
        includes = [f"-I{path}" for path in [folder, *include_folders]]
        extensions = ["-D__attribute__(x)=", "-D_Alignas(x)="]
        command = ["cc", "-E", "-P", "-w", "-nostdinc", *extensions, *includes, str(source)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def read_versions(typedefs: Path) -> dict[tuple[str, bool], list[int]]:
    """For each (name, is per-thread) the CUDA versions that brought a variant, oldest first."""
    versions: dict[tuple[str, bool], set[int]] = {}
    for name, version, per_thread in re.findall(r"\*\s*PFN_(\w+?)_v(\d{4,})(_pt\w\w)?\)", typedefs.read_text()):
        versions.setdefault((name, bool(per_thread)), set()).add(int(version))
    return {key: sorted(found) for key, found in versions.items()}
