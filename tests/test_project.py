"""The command's start-up, and the files that ship beside the code."""

import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT


@pytest.mark.parametrize("arguments", [["--help"], ["cache", "ls"], ["targets"], ["env"]])
def test_light_commands_import_neither_torch_nor_triton(ktool, arguments):
    log = ktool.execute(sys.executable, "-X", "importtime", "-m", "ktool", *arguments).err
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "triton"}


def test_the_example_builds(ktool):
    built = ktool.compile(ROOT / "examples" / "ktool.toml", "--consumer", "jit")
    assert [variant["status"] for variant in built] == ["compiled"] * 12


def test_bash_completes_commands(ktool):
    folder = Path(sys.executable).parent
    if not (folder / "ktool").exists():
        pytest.skip("the ktool command is not installed")
    script = (
        'PATH=$1:$PATH; . "$0"; COMP_WORDS=(ktool cache pr); COMP_CWORD=2; _ktool_completion ktool; echo $COMPREPLY'
    )
    assert subprocess.check_output(["bash", "-c", script, ROOT / "completions/ktool.bash", folder]) == b"prune\n"
