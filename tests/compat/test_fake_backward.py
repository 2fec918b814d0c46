"""The stand-in for autograd's engine, against the engine itself, on tensors that have values."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ktool.compat.no_gpu.fake_backward import gradients


class Split(torch.autograd.Function):
    @staticmethod
    def forward(context, factor, x, frozen, y, wants_zeros):
        context.set_materialize_grads(wants_zeros)
        context.factor = factor
        return x * factor + frozen, y * 3, x.argmax()

    @staticmethod
    def backward(context, first, second, index):
        return None, first * context.factor, None, torch.full((4,), 7.0) if second is None else second * 3, None


def shared_and_broadcast(x, y, unused):
    middle = (x.view(4, 1) * y.double()).sin()
    return [(middle + middle.cos() * x).sum(0), middle.chunk(2)[1]]


def custom(wants_zeros):
    return lambda x, y, unused: [Split.apply(2.0, x.exp(), torch.ones(4), y, wants_zeros)[0]]


@pytest.mark.parametrize("function", [shared_and_broadcast, custom(True), custom(False), lambda x, y, _: [x, x * y]])
def test_it_gives_the_engines_gradients(function):
    inputs = [torch.rand(4, requires_grad=True) for _ in range(3)]
    seeds = [torch.rand_like(output) for output in function(*inputs)]
    expected = torch.autograd.grad(function(*inputs), inputs, seeds, allow_unused=True)
    assert expected[2] is None
    torch.testing.assert_close(gradients(function(*inputs), seeds, inputs, False), expected, rtol=0, atol=0)


class LeavesGradOn(torch.autograd.Function):
    """As a backward does once Dynamo has traced it."""

    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        torch.set_grad_enabled(True)
        return gradient * 2


def test_it_calls_the_engines_operators_in_the_engines_order():
    def loss(x, scale):
        normed = x * (x * scale).sum(1, keepdim=True)
        return (LeavesGradOn.apply(torch.nn.functional.silu(normed)) + x).sum()

    def operators(differentiate):
        inputs = torch.rand(4, 4, requires_grad=True), torch.rand(4, requires_grad=True)
        graph = make_fx(lambda *inputs: differentiate([loss(*inputs)], [torch.ones(())], inputs))(*inputs).graph
        return [node.target for node in graph.nodes if "detach" not in node.name]

    expected = operators(lambda outputs, seeds, inputs: torch.autograd.grad(outputs, inputs, seeds))
    assert operators(lambda *arguments: gradients(*arguments, False)) == expected
