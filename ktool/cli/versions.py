"""What commands do under a Triton or a torch outside the tested releases."""

from ktool.cli import output
from ktool.errors import KtoolError


def require_working_versions() -> None:
    from ktool.serve.vetting import doubt_about_versions

    if (doubt := doubt_about_versions()) and doubt.is_fatal:
        raise KtoolError(f"{doubt.message}. Install a supported version, or upgrade ktool.")
    if doubt:
        output.warning(f"{doubt.message}.")
