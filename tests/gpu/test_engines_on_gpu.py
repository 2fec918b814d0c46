"""An engine with a worker process and CUDA graphs, under traffic that was never recorded."""

import sys

import pytest
from capturing import JOBS
from conftest import NOTHING, counts

pytestmark = pytest.mark.gpu
ENGINE = JOBS / "engine_like.py"


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_no_launch_waits_and_the_checksum_is_stocks(ktool, seed):
    stock = ktool.execute(sys.executable, ENGINE, "--seed", str(seed)).out.split()[-1]
    ktool.serve(ENGINE, flags=["--record", "seen.jsonl", "--cache-dir", "recorded"])
    ktool.compile("seen.jsonl", "-t", "native", "--cover")
    ktool.forget_stock_caches()
    served = ktool.serve(ENGINE, "--seed", seed, flags=["--strict", "--fallback", "--preload"])
    assert (counts(served), served.out.split()[-1]) == (NOTHING, stock)
    # Host modules are built only beside a GPU, and this store has not been near one.
    assert [warning for warning in served.report["warnings"] if "host module" not in warning] == []
    assert served.report["fallbacks"]
    ktool.forget_stock_caches()
    again = ktool.serve(ENGINE, "--seed", seed, flags=["--strict"])
    assert (counts(again), again.out.split()[-1], again.report["warnings"]) == (NOTHING, stock, [])
