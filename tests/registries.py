"""Docker's registry on loopback, and reading its images back with skopeo."""

import contextlib
import json
import shutil
import subprocess
import urllib.request

from processes import wait_until
from servers import free_ports, require


@contextlib.contextmanager
def registry_in(folder, **settings):
    require("docker-registry", shutil.which("docker-registry"))
    (port,) = free_ports(1)
    storage = {"filesystem": {"rootdirectory": str(folder / "data")}}
    config = {"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}, **settings}
    (folder / "config.yml").write_text(json.dumps(config))

    def is_up():
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/")

    with subprocess.Popen(
        ["docker-registry", "serve", folder / "config.yml"], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(is_up, "the registry")
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def skopeo(ktool, *args):
    require("skopeo", shutil.which("skopeo"))
    return ktool.execute("skopeo", "--insecure-policy", *args)


def unpacked(ktool, url):
    """As a container runtime would, for a volume."""
    skopeo(ktool, "copy", "--src-tls-verify=false", url, "dir:copy")
    (layer,) = json.loads((ktool.folder / "copy/manifest.json").read_text())["layers"]
    (ktool.folder / "volume").mkdir()
    ktool.execute("tar", "-xzf", f"copy/{layer['digest'][7:]}", "-C", "volume")
    return ktool.folder / "volume"
