"""`torch.autograd.grad` for fake CUDA tensors.

torch's engine asks the CUDA driver for its streams before it runs anything. The nodes of the backward graph need no
driver, so this calls them itself, in the engine's order. Tracing sees the same operators, and gives the same graph.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction, FunctionCtx

from ktool.compat.patching import wrap

_WANTS_ZEROS = "_ktool_wants_zeros"


@wrap(FunctionCtx, "set_materialize_grads")
def _note_materialising(original: Any, context: Any, value: bool) -> None:
    """torch has no way to read this setting back."""
    original(context, value)
    setattr(context, _WANTS_ZEROS, value)


def gradients(
    outputs: Sequence[Any], seeds: Sequence[Any], inputs: Sequence[Any], create_graph: bool
) -> tuple[Any, ...]:
    """The gradient of each of `inputs`, or None for one that `outputs` do not depend on."""
    roots, wanted = list(map(_edge_of, outputs)), list(map(_edge_of, inputs))
    useful, waiting = _walk([node for node, _ in roots], {node for node, _ in wanted})
    arrived: defaultdict[Any, dict[int, Any]] = defaultdict(dict)

    def deliver(edges: Sequence[tuple[Any, int]], results: Sequence[Any]) -> None:
        """The engine conforms all of a node's results before it adds any, and a graph's key has that order."""
        conformed = [
            (node, slot, _conformed(gradient, node._input_metadata[slot]))
            for (node, slot), gradient in zip(edges, results, strict=True)
            if node is not None and gradient is not None
        ]
        for node, slot, gradient in conformed:
            earlier = arrived[node].get(slot)
            arrived[node][slot] = gradient if earlier is None else earlier + gradient

    def entry(node: Any) -> tuple[int, int, Any]:
        return -node._sequence_nr(), id(node), node  # the latest of the forward pass comes first

    with torch.set_grad_enabled(create_graph):
        deliver(roots, seeds)
        ready = sorted(entry(node) for node in {node for node, _ in roots} if node in useful and not waiting[node])
        while ready:
            node = heapq.heappop(ready)[-1]
            with torch.set_grad_enabled(create_graph):  # A backward that Dynamo has traced leaves it on.
                results = _call(node, arrived[node])
            deliver(node.next_functions, results)
            for target, _ in node.next_functions:
                if target is not None:
                    waiting[target] -= 1
                    if target in useful and not waiting[target]:
                        heapq.heappush(ready, entry(target))
    return tuple(arrived[node].get(slot) for node, slot in wanted)


def _edge_of(value: Any) -> tuple[Any, int]:
    from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

    # torch finds a leaf's edge through a view, which would shift the names in the graph.
    with disable_proxy_modes_tracing():
        edge = torch.autograd.graph.get_gradient_edge(value) if isinstance(value, torch.Tensor) else value
    return edge.node, edge.output_nr


def _walk(roots: list[Any], wanted: set[Any]) -> tuple[set[Any], Counter[Any]]:
    """The nodes that lead to a wanted one, and how many edges of theirs end at each node."""
    callers: defaultdict[Any, list[Any]] = defaultdict(list)
    seen, stack = set(roots), list(set(roots))
    while stack:
        node = stack.pop()
        for target in (target for target, _ in node.next_functions if target is not None):
            callers[target].append(node)
            stack += [] if target in seen else [target]
            seen.add(target)
    useful: set[Any] = set()
    stack = list(wanted)
    while stack:
        found = set(callers[stack.pop()]) - useful
        useful |= found
        stack += found
    return useful, Counter(target for node in useful for target, _ in node.next_functions)


def _call(node: Any, arrived: dict[int, Any]) -> Sequence[Any]:
    """One result for each of the node's edges."""
    given = [arrived.get(slot) for slot in range(len(node._input_metadata))]
    if not isinstance(node, BackwardCFunction):
        results = node(*given)
        return results if isinstance(results, tuple) else (results,)
    if getattr(node, _WANTS_ZEROS, True):
        device = next((gradient.device for gradient in arrived.values()), None)
        outputs = zip(given, node._input_metadata, strict=True)
        given = [_zeros(output, device) if gradient is None else gradient for gradient, output in outputs]
    results = node.apply(*given)  # one for every argument, tensor or not
    results = results if isinstance(results, tuple) else (results,)
    needed = (result for result, is_needed in zip(results, node.needs_input_grad, strict=False) if is_needed)
    return [None if target is None else next(needed) for target, _ in node.next_functions]


def _zeros(output: Any, device: Any) -> Any:
    try:
        return torch.zeros(output.shape, dtype=output.dtype, device=device)
    except RuntimeError:  # an output that has no gradient is not described
        return None


def _conformed(gradient: Any, wanted: Any) -> Any:
    """Undo the forward pass's broadcasting and type promotion."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

    shape = tuple(wanted.shape)
    if not statically_known_true(sym_eq(tuple(gradient.shape), shape)):
        gradient = gradient.sum_to_size(shape)
    return gradient if gradient.dtype == wanted.dtype else gradient.to(wanted.dtype)
