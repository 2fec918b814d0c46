"""A recipe's functions and values as Python source."""

import itertools
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

from ktool.errors import KtoolError

_SHORT_NAMES = {"torch": "torch", "triton": "triton", "triton.language": "tl"}


class Definitions:
    """Functions go at the top level beside what they read. One that would clash there gets a scope of its own."""

    def __init__(self, functions: Mapping[str, Any], reserved: Iterable[str]) -> None:
        self.imports: set[str] = set()
        self.blocks: list[str] = []
        self._functions = functions
        self._variables: dict[str, str] = {}  # of the functions and enums that have been written
        self._taken = dict.fromkeys(reserved, "") | {name: name for name in (*_SHORT_NAMES.values(), "gluon")}

    def spell(self, value: Any) -> str:
        match value:
            case {"float": text}:
                return text if text[-1].isdigit() else f"float({text!r})"
            case {"tensor": dtype, "shape": shape, "strides": strides, "offset": offset}:
                return f"tensor(torch.{dtype}, {shape}, {strides}, {offset}, {value['storage_bytes']})"
            case {"pointer": dtype}:
                raise KtoolError(f"one of its arguments is a pointer to {dtype} that is not a tensor")
            case {"descriptor": base, "shape": shape, "strides": strides, "block_shape": block, "padding": padding}:
                self.imports.add("from triton.tools.tensor_descriptor import TensorDescriptor")
                return f"TensorDescriptor({self.spell(base)}, {shape}, {strides}, {block}, {padding!r})"
            case {"constexpr": inner}:
                return f"tl.constexpr({self.spell(inner)})"
            case {"dtype": name}:
                return str(name)
            case {"tuple": items}:
                return f"({', '.join(map(self.spell, items))}{',' * (len(items) == 1)})"
            case {"list": items}:
                return f"[{', '.join(map(self.spell, items))}]"
            case {"dict": pairs}:
                return "{" + ", ".join(f"{self.spell(key)}: {self.spell(item)}" for key, item in pairs) + "}"
            case {"named_tuple": name, "fields": fields}:
                self.imports.add("import collections")
                return f"collections.namedtuple({name!r}, {list(fields)})(**{self.table(fields)})"
            case {"enum": name, "members": members, "base": base, "member": member}:
                self.imports.add("import enum")
                kind = self._constant(name, f"enum.{base}({name!r}, {self.table(members)})")
                return f"{kind}.{member}" if member else kind
            case {"function": name}:
                return self._variables.get(name) or self._define(name)
            case {"import": "triton.experimental.gluon", "name": None}:
                self.imports.add("from triton.experimental import gluon")
                return "gluon"
            case {"import": module, "name": name}:
                self.imports |= set() if module in _SHORT_NAMES else {f"import {module}"}
                return ".".join(filter(None, [_SHORT_NAMES.get(module, module), name]))
            case {"module": name, "attributes": attributes}:
                self.imports.add("import types")
                return f"module({name!r}, {self.table(attributes)})"
            case {"class": name, "attributes": attributes}:
                return f"type({name!r}, (), {self.table(attributes)})"
        return repr(value)

    def table(self, values: Mapping[str, Any]) -> str:
        return "{" + ", ".join(f"{name!r}: {self.spell(value)}" for name, value in values.items()) + "}"

    def _constant(self, name: str, value: str) -> str:
        """The variable for something that must be made only once."""
        if value not in self._variables:
            variable = self._variables[value] = self._free(name) if name in self._taken else name
            self._taken[variable] = variable
            self.blocks.append(f"{variable} = {value}")
        return self._variables[value]

    def _free(self, name: str) -> str:
        return next(free for number in itertools.count(2) if (free := f"{name}_{number}") not in self._taken)

    def _define(self, name: str) -> str:
        written, own = self._functions[name], name.rpartition("-")[0]
        read = {variable: value for variable, value in written["scope"].items() if value != {"function": name}}
        scope = {variable: self.spell(value) for variable, value in read.items()}
        scope |= {variable: own for variable in written["scope"] if variable not in read}
        code = written["source"].strip()
        code = code if written.get("is_python") else f"{_decorator(written)}\n{code}"
        self.imports |= {"from triton.experimental import gluon"} if written.get("is_gluon") else set()
        is_free = own not in self._taken and own not in read
        if is_free and all(self._taken.get(variable, value) == value for variable, value in scope.items()):
            fresh = {variable: value for variable, value in scope.items() if variable not in self._taken}
            self._taken |= fresh | {own: own}
            before = [f"{variable} = {value}" for variable, value in fresh.items() if value != own]
            after = [f"{variable} = {own}" for variable, value in fresh.items() if value == own != variable]
            self.blocks += filter(None, ["\n".join(before), code, "\n".join(after)])
            return self._variables.setdefault(name, own)
        variable = self._free(own)
        self._taken |= {variable: variable, f"make_{variable}": ""}
        given = {parameter: scope[parameter] for parameter in read if parameter != scope[parameter]}
        body = textwrap.indent(f"{code}\n\nreturn {own}", "    ")
        arguments = ", ".join(f"{parameter}={value}" for parameter, value in given.items())
        self.blocks += [
            f"def make_{variable}({', '.join(given)}):\n{body}",
            f"{variable} = make_{variable}({arguments})",
        ]
        return self._variables.setdefault(name, variable)


def _decorator(written: Mapping[str, Any]) -> str:
    options, language = written["jit"], "gluon" if written.get("is_gluon") else "triton"
    if options is None:
        return "@triton.constexpr_function"
    given = ", ".join(f"{name}={value!r}" for name, value in options.items() if value)
    return f"@{language}.jit({given})" if given else f"@{language}.jit"
