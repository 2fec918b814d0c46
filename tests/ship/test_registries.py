"""`cache push` and `pull` with `docker://`, against a real registry on loopback."""

import base64
import http.server
import json
import os
import shutil
import tarfile
import urllib.error
import urllib.request
from urllib.parse import parse_qs, urlsplit

import pytest
from conftest import DATA, NOTHING, counts
from records import files_of, put_binary, put_module, put_winner
from registries import registry_in, skopeo, unpacked
from servers import listening
from signing_keys import key_pair

from ktool.store.store import Store

pytestmark = pytest.mark.xdist_group("registry")

LOGIN = base64.b64encode(b"ci:hunter22").decode()
# The same password, under bcrypt.
HTPASSWD = "ci:$2b$04$7yocb2sm4G2NNuVvUjdiNu/KNvgHIWjE/LzkQQCkn5OQRJoLU0eQu\n"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with registry_in(folder) as host:
        yield host, folder / "data"


@pytest.fixture
def image(ktool, registry):
    """The URL of a repository of this test's own. The store has entries that no other test's has."""
    ktool.environment["DOCKER_CONFIG"] = str(ktool.write("docker/config.json", "{}").parent)
    store, kernel = Store(ktool.store), f"k{os.urandom(4).hex()}"
    put_binary(store, 64, kernel=kernel), put_binary(store, 64, kernel="k" * 120, target="gfx942")
    put_winner(store, 64), put_module(store)
    return f"docker://{registry[0]}/team/{kernel}"


def move(ktool, *args, **options):
    return ktool("cache", *args, "--json", **options).json


def test_an_image_is_an_ordinary_one_and_the_same_entries_give_the_same_digest(ktool, image):
    pushed = move(ktool, "push", f"{image}:v1")
    seen = skopeo(ktool, "inspect", "--tls-verify=false", f"{image}:v1").json
    assert (seen["Digest"], seen["Os"], seen["Architecture"]) == (pushed["digest"], "linux", "amd64")
    assert files_of(unpacked(ktool, f"{image}:v1")) == files_of(ktool.store)
    with tarfile.open(
        next(p for p in (ktool.folder / "copy").iterdir() if p.stat().st_size == pushed["size"])
    ) as layer:
        assert {(member.mode, member.mtime, member.uid) for member in layer} == {(0o644, 0, 0), (0o755, 0, 0)}

    assert move(ktool, "pull", f"{image}@{pushed['digest']}", "--cache-dir", "other")["entries"] == 4
    again = move(ktool, "push", image, "--cache-dir", "other")
    assert (again["digest"], again["size"], again["present"]) == (pushed["digest"], 0, 4)
    assert move(ktool, "pull", image, "-t", "gfx942", "--cache-dir", "amd")["entries"] == 2

    skopeo(
        ktool, "copy", "--format=v2s2", "--src-tls-verify=false", "--dest-tls-verify=false", image, f"{image}:docker"
    )
    assert move(ktool, "pull", f"{image}:docker", "--cache-dir", "converted")["entries"] == 4


@pytest.mark.slow
def test_every_digest_is_checked(ktool, image, registry):
    digest = move(ktool, "push", image)["digest"]

    def file_of(digest):
        return registry[1] / f"docker/registry/v2/blobs/sha256/{digest[7:9]}/{digest[7:]}/data"

    manifest = json.loads(file_of(digest).read_text())
    for path in map(file_of, (digest, manifest["config"]["digest"], manifest["layers"][0]["digest"])):
        intact = path.read_bytes()
        path.write_bytes(intact.replace(b"{", b"{ ", 1) if path == file_of(digest) else intact[:-1] + b"?")
        assert "does not match" in ktool("cache", "pull", image, "--cache-dir", "other", code=1).err
        assert not (ktool.folder / "other").exists()
        path.write_bytes(intact)


@pytest.mark.slow
def test_bad_input_gets_a_clear_error_and_another_image_is_not_lost(ktool, image):
    move(ktool, "push", image)
    unpacked(ktool, image)
    manifest = json.loads((ktool.folder / "copy/manifest.json").read_text())
    config = ktool.write("config", json.dumps({"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers"}}))
    digest = ktool.execute("sha256sum", config).out[:64]
    manifest["config"] |= {"digest": f"sha256:{digest}", "size": config.stat().st_size}
    config.rename(ktool.folder / "copy" / digest)
    ktool.write("copy/manifest.json", json.dumps(manifest))
    skopeo(ktool, "copy", "--dest-tls-verify=false", "dir:copy", f"{image}:app")
    for words, message in {
        f"push {image}:app": "is another image",
        f"pull {image}:app": "not an image that `ktool cache push` wrote",
        f"pull {image}:none": "nothing has been pushed there",
        f"pull {image} --max-size 10kB": "--max-size allows more",
        f"push {image}@sha256:{digest}": "Push to a tag",
        f"push {image.replace('//', '//ci:hunter22@')}": "docker://HOST/NAME:TAG",
        "push docker://kernels:v1": "docker://HOST/NAME:TAG",
    }.items():
        error = ktool("cache", *words.split(), code=2).err
        assert (message in error, "hunter22" in error) == (True, False)
    assert move(ktool, "pull", f"{image}:none", "--missing-ok")["entries"] == 0


@pytest.mark.slow
def test_credentials_come_from_dockers_file_or_its_helper(ktool, image):
    passwords = ktool.write("private/htpasswd", HTPASSWD)
    with registry_in(passwords.parent, auth={"htpasswd": {"realm": "tests", "path": str(passwords)}}) as host:
        url = f"docker://{host}/kernels:v1"
        assert f"docker login {host}" in ktool("cache", "push", url, code=1).err
        ktool.write("docker/config.json", json.dumps({"auths": {host: {"auth": LOGIN}}}))
        move(ktool, "push", url)
        ktool.write("docker/config.json", json.dumps({"credHelpers": {host: "vault"}}))
        assert "docker-credential-vault" in ktool("cache", "pull", url, code=1).err
        helper = ktool.write(
            "bin/docker-credential-vault", """#!/bin/sh\necho '{"Username": "ci", "Secret": "hunter22"}'"""
        )
        helper.chmod(0o755)
        assert (
            move(ktool, "pull", url, "--cache-dir", "other", PATH=f"{helper.parent}:{os.environ['PATH']}")["entries"]
            == 4
        )


def test_a_token_is_bought_for_each_scope_and_never_follows_a_redirect(ktool, image, registry):
    """A front for the registry that behaves as the hosted ones do: tokens, blobs from elsewhere, and a busy moment."""
    elsewhere, busy = [], [503]

    class Front(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body, token = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.headers["Authorization"]
            scope = "pull" if self.command in ("GET", "HEAD") else "pull,push"
            if self.path.startswith("/token"):
                granted = json.dumps({"token": parse_qs(urlsplit(self.path).query)["scope"][0]}).encode()
                return self.answer(200, {}, granted) if token == f"Basic {LOGIN}" else self.answer(401)
            if self.server is storage:
                elsewhere.append(token)
            elif not (token or "").startswith(f"Bearer {scope}"):
                return self.answer(401, {"WWW-Authenticate": f'Bearer realm="{front.url}/token",scope="{scope}"'})
            elif busy:
                return self.answer(busy.pop())
            elif self.command == "GET" and "/blobs/" in self.path:
                return self.answer(307, {"Location": storage.url + self.path})
            request = urllib.request.Request(
                f"http://{registry[0]}{self.path}", body, dict(self.headers), method=self.command
            )
            try:
                response = urllib.request.urlopen(request)
            except urllib.error.HTTPError as error:
                response = error
            return self.answer(response.status, response.headers, response.read())

        do_HEAD = do_POST = do_PUT = do_GET

        def answer(self, status, headers=None, body=b""):
            self.send_response(status)
            for name, value in (headers or {}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with listening(Front) as front, listening(Front) as storage:
        host = front.url.removeprefix("http://")
        ktool.write("docker/config.json", json.dumps({"auths": {host: {"auth": LOGIN}}}))
        move(ktool, "push", url := image.replace(registry[0], host))
        assert move(ktool, "pull", url, "--cache-dir", "other")["entries"] == 4
    assert elsewhere == [None, None]


@pytest.mark.slow
def test_a_signed_store_is_served_from_its_unpacked_image(ktool, image):
    shutil.copytree(DATA / "project", ktool.folder, dirs_exist_ok=True)
    key_pair(ktool.folder, "ci"), key_pair(ktool.folder, "stranger")
    ktool.serve(*(app := ("-c", "import no_gpu, app; app.main('cpu')")))
    ktool("cache", "sign", "--key", "ci.pem"), move(ktool, "push", image)
    refusal = ktool("cache", "pull", image, "--trust", "stranger.pub", "--cache-dir", "empty", code=1).err
    assert "signed only by other keys" in refusal
    ktool.forget_stock_caches()
    flags = ["--strict", "--trust", "ci.pub", "--cache-dir", "empty", "--layer", unpacked(ktool, image)]
    served = ktool.serve(*app, flags=flags)
    assert (counts(served), served.report["winners"]) == (NOTHING, 2)
