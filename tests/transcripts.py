"""Running the README's transcripts."""

import os
import re
import shutil
import sys

from conftest import PROGRESS_LINE, ROOT

WITHOUT_A_GPU, ON_A_GPU = re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def with_the_command(ktool):
    ktool.write("bin/ktool", f'#!/bin/sh\nexec "{sys.executable}" -m ktool "$@"\n').chmod(0o755)
    ktool.write("bin/python", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n').chmod(0o755)
    ktool.environment["PATH"] = os.pathsep.join([str(ktool.folder / "bin"), os.environ["PATH"]])
    return ktool


def replayed(transcript, ktool):
    """The transcript, with what its commands print now."""
    shutil.copytree(ROOT / "examples", ktool.folder / "examples", ignore=shutil.ignore_patterns("ktool.lock"))
    with_the_command(ktool).environment.pop("KTOOL_NO_LOCK")
    commands = re.findall(r"^\$ (.*)", transcript, re.MULTILINE)
    return "".join(f"$ {command}\n{ktool.execute('bash', '-c', f'{command} 2>&1').out}" for command in commands)


def outline(text):
    """Figures differ with the version of Triton, and from run to run."""
    lines = PROGRESS_LINE.sub("", text).splitlines()
    return [re.sub(r"\b\d[\d.]*( ([mµ]?s|[kM]?B))?\b", "N", line).split() for line in lines]
