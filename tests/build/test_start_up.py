"""What spares a process the hashing of Triton's library and the C compiler, and how many compilers start."""

import base64
import hashlib
import os
import sys

import pytest
from host_module import HOST_MODULE

from ktool.compat.jit.build_key import recorded_digest
from ktool.workers.capacity import default_jobs

KEY = """
import sys
opened = []
sys.addaudithook(lambda event, arguments: event == "open" and opened.append(str(arguments[0])))
from triton.runtime.cache import triton_key
print(triton_key(), any(path.endswith("libtriton.so") for path in opened))
"""


def test_a_served_process_has_tritons_key_without_reading_its_library(ktool):
    key, was_read = ktool.execute(sys.executable, "-c", KEY).out.split()
    assert was_read == "True"
    assert ktool.serve("-c", KEY).out.split() == [key, "False"]


def test_a_compiler_starts_without_importing_torch(ktool):
    ktool.execute(sys.executable, "-c", "import sys, ktool.build.compiler; sys.exit('torch' in sys.modules)")


@pytest.mark.parametrize(
    ("content", "later", "installer", "is_trusted"),
    [(b"code", -1, "pip", True), (b"edit", 1, "pip", False), (b"cut", -1, "uv", False), (b"code", -1, "conda", False)],
)
def test_the_recorded_digest_is_trusted_only_for_an_untouched_library(ktool, content, later, installer, is_trusted):
    digest = hashlib.sha256(b"code")
    spelled = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    record = ktool.write("triton-3.6.0.dist-info/RECORD", f"triton/_C/libtriton.so,sha256={spelled},4\r\n")
    ktool.write("triton-3.6.0.dist-info/INSTALLER", f"{installer}\n")
    library = ktool.write("triton/_C/libtriton.so", content.decode())
    os.utime(library, (0, record.stat().st_mtime + later))
    assert recorded_digest(ktool.folder / "triton") == (digest.hexdigest() if is_trusted else None)


def test_a_host_module_is_built_once_and_mended_if_damaged(ktool):
    def built_with(compiler):
        ktool.forget_stock_caches()
        result = ktool.serve(ktool.write("p.py", HOST_MODULE), CC=compiler)
        assert result.out == "built\n"
        return "with the C compiler" in result.err

    assert (built_with(None), built_with("/bin/false")) == (True, False)
    assert [entry["kernel"] for entry in ktool.entries("--kind", "module")] == ["probe"]
    (blob,) = ktool.store.glob("blobs/*/*.so.gz")
    blob.write_bytes(b"damaged")
    assert (built_with(None), built_with("/bin/false")) == (True, False)


def test_a_host_module_from_another_c_library_serves_only_where_triton_has_none(ktool):
    program = ktool.write("p.py", HOST_MODULE)
    ktool.execute(sys.executable, program)
    (own,) = ktool.folder.glob("triton/*/probe*")
    own.write_bytes(marked := own.read_bytes() + b"Triton's own")
    elsewhere = ktool.write("elsewhere.py", f"import platform; platform.libc_ver = lambda: 'musl'\n{HOST_MODULE}")
    ktool.serve(elsewhere, TRITON_CACHE_DIR=ktool.folder / "other")
    assert (ktool.serve(program, CC="/bin/false").out, own.read_bytes()) == ("built\n", marked)
    ktool.forget_stock_caches()
    assert ktool.serve(program, CC="/bin/false").out == "built\n"


V2, V1 = "0::/pod/job\n", "3:cpu,cpuacct:/job\n2:memory:/job\n"


@pytest.mark.parametrize(
    ("groups", "files", "jobs"),
    [
        (V2, {"pod/job/cpu.max": "max 100000", "pod/job/memory.max": "max"}, 64),
        (V2, {"pod/job/cpu.max": "250000 100000"}, 3),
        (V2, {"pod/job/cpu.max": "800000 100000", "pod/cpu.max": "400000 100000"}, 4),
        (V2, {"memory.max": 4 << 30}, 6),
        (V2, {"memory.max": 1 << 29}, 1),
        (V1, {"cpu/job/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_period_us": 100000}, 64),
        (V1, {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        (V1, {"memory/job/memory.limit_in_bytes": 3 << 30}, 4),
        ("", {"../../../proc/meminfo": "MemTotal: 99999999 kB\nMemAvailable:    5242880 kB\n"}, 8),
    ],
)
def test_the_pool_fits_the_container(ktool, monkeypatch, groups, files, jobs):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    ktool.write("proc/self/cgroup", groups)
    for name, text in files.items():
        ktool.write(f"sys/fs/cgroup/{name}", str(text))
    assert default_jobs(ktool.folder) == jobs


@pytest.mark.compat
def test_a_host_module_hits_wherever_its_libraries_are_mounted(ktool):
    program = ktool.write(
        "p.py", HOST_MODULE.replace('"probe").__doc__', '"probe", __import__("sys").argv[1:]).__doc__')
    )
    ktool.serve(program, "/usr/lib64")
    ktool.forget_stock_caches()
    assert ktool.serve(program, "/usr/local/nvidia/lib64", CC="/bin/false").out == "built\n"
