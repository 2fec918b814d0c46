"""What commands do under a Triton outside the tested releases."""

from ktool.cli import output
from ktool.errors import KtoolError


def require_working_triton() -> None:
    from ktool.serve.vetting import doubt_about_triton

    if (doubt := doubt_about_triton()) and doubt.is_fatal:
        raise KtoolError(f"{doubt.message}. Install a supported Triton, or upgrade ktool.")
    if doubt:
        output.warning(f"{doubt.message}.")
