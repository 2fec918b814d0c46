"""Whether Inductor would pad a matmul, as far as that can be told without timing it.

cuBLAS has its fast tensor-core kernels only for rows of a multiple of 16 bytes, and padding costs copies. The limits
below were fitted to timings on an H200.
"""

import math
import re

_OPERAND = re.compile(r"torch\.Size\(\[([\d, ]+)\]\), \(([\d, ]+)\), torch\.(\w+)")
_ALIGNMENT = 16  # bytes
_LEAST_FLOPS, _LEAST_FLOPS_IF_ODD = 10e9, 3e9


def is_likely_padded(key: str) -> bool:
    """`key` is what Inductor caches the answer under: the operands, and last whether TF32 is on."""
    operands = _OPERAND.findall(key)
    if len(operands) < 2 or key.endswith("False)"):  # It has dynamic shapes, or uses no tensor cores.
        return False
    (left, left_strides, dtype), (right, right_strides, _) = operands[:2]
    columns, width = _numbers(right)[-1], 4 if dtype == "float32" else 2
    rows = [width * length for length in (columns, *(max(_numbers(s)[-2:]) for s in (left_strides, right_strides)))]
    least = _LEAST_FLOPS_IF_ODD if any(row % 4 for row in rows) else _LEAST_FLOPS
    return any(row % _ALIGNMENT for row in rows) and 2 * math.prod(_numbers(left)) * columns >= least


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]
