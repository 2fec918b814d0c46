"""Prints which attention backend torch chooses over a grid of inputs, and the result's strides for some of them.

tests/data/attention_grid.json is the line that a real GPU printed. Each digit is the number of an SDPBackend.
"""
import functools
import itertools
import json

import torch

BATCH, HEADS = 2, 4
DTYPES = "float16", "bfloat16", "float32", "float64"
WIDTHS = [(width, width) for width in (8, 20, 36, 64, 72, 128, 136, 192, 256, 264)] + [(192, 128), (64, 128)]
# The queries and keys in a sequence, then the keys' batch and heads.
SHAPES = {"square": (64, 64, BATCH, HEADS), "decoding": (1, 64, BATCH, HEADS), "cross": (48, 77, BATCH, HEADS),
          "one key": (16, 1, BATCH, HEADS), "grouped": (64, 64, BATCH, 2), "one head": (64, 64, BATCH, 1),
          "one batch": (64, 64, 1, HEADS)}
MASKS = "none", "causal", "boolean", "2-d", "3-d", "padding", "learned", "permuted", "by query"
LAYOUTS = "contiguous", "heads inside", "strided"
EVERY = 151  # A real call may build a cuDNN plan, so few are made.


@functools.cache
def operand(dtype, layout, learns, batch, heads, length, width):
    zeros = functools.partial(torch.zeros, dtype=dtype, device="cuda")
    if layout == "heads inside":
        return zeros(batch, length, heads, width).transpose(1, 2).requires_grad_(learns)
    step = 2 if layout == "strided" else 1
    return zeros(batch, heads, length, step * width)[..., ::step].requires_grad_(learns)


@functools.cache
def mask_of(kind, dtype, queries, keys):
    ones = functools.partial(torch.ones, dtype=torch.bool if kind == "boolean" else dtype, device="cuda")
    if kind == "permuted":
        return ones(1, queries, keys, HEADS).permute(0, 3, 1, 2)
    shapes = {"boolean": (BATCH, 1, queries, keys), "2-d": (queries, keys), "3-d": (HEADS, queries, keys),
              "padding": (BATCH, 1, 1, keys), "learned": (1, HEADS, queries, keys), "by query": (BATCH, 1, queries, 1)}
    return ones(shapes[kind]).requires_grad_(kind == "learned") if kind in shapes else None


backends, strides, numbers = {}, {}, itertools.count()
for name, (width, value_width), shape in itertools.product(DTYPES, WIDTHS, SHAPES):
    row, dtype, (queries, keys, *outer) = f"{name}, {width} and {value_width}, {shape}", getattr(torch, name), SHAPES[shape]
    backends[row] = ""
    for mask, layout, dropout, learns in itertools.product(MASKS, LAYOUTS, (0.0, 0.1), (False, True)):
        make = functools.partial(operand, dtype, layout, learns)
        inputs = make(BATCH, HEADS, queries, width), make(*outer, keys, width), make(*outer, keys, value_width)
        arguments = (*inputs, mask_of(mask, dtype, queries, keys), dropout, mask == "causal")
        backends[row] += str(torch._fused_sdp_choice(*arguments, enable_gqa=shape == "grouped"))
        if next(numbers) % EVERY == 0 or (layout == "heads inside" and mask == "none" and dropout == 0 and learns
                                          and shape == "square"):
            try:
                made = torch.nn.functional.scaled_dot_product_attention(*arguments, enable_gqa=shape == "grouped")
            except RuntimeError:  # torch chooses a backend for some inputs that it then refuses.
                continue
            strides[f"{row}, {mask}, {layout}, {dropout}, {learns}"] = str(made.stride())
print("attention", json.dumps({"backends": backends, "strides": strides}))
