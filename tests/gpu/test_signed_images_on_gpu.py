"""A signed store, through a registry, on a real GPU."""

import pytest
from conftest import NOTHING, WORKLOADS, counts
from registries import registry_in, unpacked
from signing_keys import key_pair

pytestmark = pytest.mark.gpu
PROGRAM = WORKLOADS / "compiled_block.py"


def test_the_unpacked_image_is_served_under_trust_and_one_changed_byte_is_refused(ktool):
    key_pair(ktool.folder, "ci")
    ktool("autotune", PROGRAM), ktool("cache", "sign", "--key", "ci.pem")
    ktool.environment["DOCKER_CONFIG"] = str(ktool.write("docker/config.json", "{}").parent)
    with registry_in(ktool.folder) as host:
        ktool("cache", "push", f"docker://{host}/kernels")
        volume = unpacked(ktool, f"docker://{host}/kernels")
    flags = ["--strict", "--trust", "ci.pub", "--layer", volume]

    ktool.forget_stock_caches()
    served = ktool.serve(PROGRAM, flags=[*flags, "--cache-dir", "empty"])
    assert (counts(served), served.report["graph_misses"], served.report["warnings"]) == (NOTHING, [], [])
    assert served.report["winners"] > 0

    for cubin in volume.glob("blobs/*/*.cubin"):
        cubin.write_bytes(cubin.read_bytes()[:-1] + b"?")
    ktool.forget_stock_caches()
    refused = ktool.serve(PROGRAM, flags=[*flags, "--cache-dir", "other"], code=3)
    assert (refused.report["served"], refused.out) == (0, served.out)
