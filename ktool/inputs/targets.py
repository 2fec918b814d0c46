"""The targets that a command is given."""

from collections.abc import Iterable

from ktool.build.native import native_target
from ktool.compat.versions import supported_architectures
from ktool.errors import InputError
from ktool.targets import Target, parse_target


def resolve_targets(spellings: Iterable[str]) -> list[Target]:
    """Each may be a comma-separated list."""
    words = [word.strip() for spelling in spellings for word in spelling.split(",") if word.strip()]
    if not words:
        raise InputError(
            'no target is given. Add -t sm_90, or targets = ["sm_90"] in the manifest; `ktool targets` lists them.'
        )
    return list(dict.fromkeys(map(_resolve, words)))


def _resolve(word: str) -> Target:
    return native_target() if word.lower() == "native" else parse_target(word, supported_architectures())
