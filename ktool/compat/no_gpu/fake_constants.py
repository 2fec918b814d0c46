"""The constant tensors of a traced graph.

With no driver, torch makes each on the CPU, and nothing tells where the program wanted it. Like any tensor with no
mark, it then counts as the GPU's. So those that would stay on the CPU are marked, by the call that makes them.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch._subclasses import fake_tensor

from ktool.compat.no_gpu.tensor_marks import mark, tensors_in
from ktool.compat.patching import wrap

_Rule = Callable[[Any], bool]  # whether a constant that is made now stays on the CPU
_rule: ContextVar[_Rule | None] = ContextVar("rule", default=None)


def place_constants() -> None:
    from torch._dynamo import utils
    from torch._inductor.graph import GraphLowering

    @wrap(utils, "run_node")
    def run_for_dynamo(original: Any, tracer: Any, node: Any, args: Any, kwargs: Any, *rest: Any) -> Any:
        with _following(_rule_for(node.target, args, kwargs)):
            return original(tracer, node, args, kwargs, *rest)

    @wrap(torch.fx.Interpreter, "call_function")
    @wrap(torch.fx.Interpreter, "call_method")
    def run_for_autograd(original: Any, interpreter: Any, target: Any, args: Any, kwargs: Any) -> Any:
        with _following(_rule_for(target, args, kwargs)):
            return original(interpreter, target, args, kwargs)

    @wrap(fake_tensor.FakeTensorMode, "dispatch")
    def dispatch(original: Any, fake_mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_move = getattr(function, "overloadpacket", None) is torch.ops.aten.to
        if is_move and getattr(args[0], "constant", None) is not None:
            # In inference mode `to` arrives whole, and torch would really move the constant to the GPU.
            with fake_mode:
                return function.decompose(*args, **kwargs or {})
        if function in fake_mode.lift_fns and not fake_tensor.is_fake(args[0]):
            _mark(args[0])
            return original(fake_mode, function, types, args, kwargs)
        with _following(lambda constant: _is_on_the_host(args, kwargs or {})):
            return original(fake_mode, function, types, args, kwargs)

    @wrap(fake_tensor.FakeTensorConverter, "from_real_tensor")
    def convert(original: Any, converter: Any, fake_mode: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        """torch really computes on constants of one element, and converts each result."""
        if kwargs.get("make_constant"):
            _mark(tensor)
        return original(converter, fake_mode, tensor, *args, **kwargs)

    @wrap(GraphLowering, "constant_name")
    def leave_on_the_cpu(original: Any, graph: Any, name: str, device: Any) -> Any:
        return original(graph, name, None if device is not None and device.type == "cuda" else device)


@contextlib.contextmanager
def _following(rule: _Rule | None) -> Iterator[None]:
    token = _rule.set(rule)
    try:
        yield
    finally:
        _rule.reset(token)


def _mark(constant: Any) -> None:
    if (rule := _rule.get()) and rule(constant):
        mark(constant, on_host=True)


def _rule_for(target: Any, args: Any, kwargs: Any) -> _Rule | None:
    if target in (torch.tensor, torch.as_tensor, torch.asarray):
        return lambda constant: _is_on_the_host((), kwargs)
    # A number that is assigned to part of a tensor stays on the CPU, wherever that tensor is.
    if target is operator.setitem:
        return lambda constant: not constant.dim() or _is_on_the_host(args[:1], {})
    if target in ("new_tensor", operator.getitem):
        return lambda constant: _is_on_the_host(args[:1], kwargs)
    return None


def _is_on_the_host(args: Any, kwargs: Any) -> bool:
    if (device := kwargs.get("device")) is not None:
        return not isinstance(device, int) and torch.device(device).type == "cpu"
    # Inside the fake mode, a fake tensor says that it is on the meta device.
    return all(getattr(tensor, "fake_device", tensor.device).type != "cuda" for tensor in tensors_in((args, kwargs)))
