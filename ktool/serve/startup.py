"""The first thing a served process runs. It does no more than wait for Triton to be imported."""

from ktool.compat.imports import when_imported


def start() -> None:
    when_imported("triton", _activate)


def _activate(triton: object) -> None:
    from ktool.serve.activation import activate

    activate()
