"""`braid download` against a local mock hub."""

import hashlib
import json
import os
import random
import re
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import pytest

from tests.support.mock_hub import MockHub, Reply, Server, error, etag
from tests.support.programs import REAL_MODEL, braid, write_rows

MODEL = "owner/model"
WEIGHTS = random.Random(0).randbytes(300_000)
SMALL = {"config.json": b'{"a": 1}', "tokenizer.json": b"{}", "chat_template.jinja": b"{{ x }}", "merges.txt": b""}
FILES = SMALL | {"model.safetensors": WEIGHTS}
GET_WEIGHTS = "GET model.safetensors"


@pytest.fixture
def hub():
    server = MockHub()
    server.publish(MODEL, FILES | {"README.md": b"unwanted", "pytorch_model.bin": b"unwanted"})
    yield server
    server.stop()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / ".cache" / "huggingface" / "hub"


@pytest.fixture
def download(hub, tmp_path):
    """Runs `braid download` without this machine's settings. Upper-case keywords are environment variables."""
    prefixes = ("HF_", "HUGGING", "TRANSFORMERS_", "XDG_", "SSL_")
    own = [name for name in os.environ if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith(prefixes)]
    base = dict.fromkeys(own) | {"HOME": tmp_path / "home", "HF_ENDPOINT": hub.url + "/"}

    def run(name=MODEL, revision=None, status=0, **variables):
        return braid("download", name, model_revision=revision, status=status, env=base | variables, cwd=tmp_path)

    return run


def folder(result):
    return Path(result.stdout.strip())


def files_in(result):
    root = folder(result)
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def ranges_asked(hub):
    return [request.headers.get("Range") for request in hub.storage.requests]


def cut_at(size):
    return lambda reply: replace(reply, cut_at=size)


def with_headers(headers):
    return lambda reply: replace(reply, headers=reply.headers | headers)


def unavailable(_):
    return Reply(503, {"Retry-After": "0"}, b"try later")


def index(*shards):
    return json.dumps({"weight_map": {f"tensor{i}": shard for i, shard in enumerate(shards)}}).encode()


def test_fetches_only_what_is_needed(hub, download, cache):
    result = download()
    assert folder(result) == cache / "models--owner--model" / "snapshots" / hub.models[MODEL]["main"]
    assert files_in(result) == FILES
    assert (folder(result) / "model.safetensors").readlink() == Path("../../blobs") / etag(WEIGHTS)
    assert "downloading model.safetensors (293.0 KiB)\n" in result.stderr
    assert "\r" not in result.stderr


def test_a_cached_branch_costs_one_request_and_a_cached_commit_none(hub, download):
    first = folder(download())
    hub.front.requests.clear()
    assert folder(download()) == first
    assert len(hub.front.requests) == 1
    assert folder(download(revision=first.name)) == first
    assert len(hub.front.requests) == 1


def test_revisions_share_blobs(hub, download):
    download()
    for revision in ["main", "v1.0", "refs/pr/1"]:
        files = FILES | {"config.json": json.dumps({"revision": revision}).encode()}
        hub.publish(MODEL, files, revision)
        assert files_in(download(revision=revision)) == files
        assert files_in(download(revision=revision, HF_HUB_OFFLINE=1)) == files
    assert len(hub.storage.requests) == 1


def test_shards(hub, download):
    shards = {"model-1.safetensors": WEIGHTS, "more parts/model#2.safetensors": WEIGHTS[::-1]}
    files = SMALL | shards | {"model.safetensors.index.json": index(*shards, *shards)}
    hub.publish(MODEL, files | {"consolidated.safetensors": b"unwanted"})
    assert files_in(download()) == files


def test_adapter_brings_its_base(hub, download):
    config = json.dumps({"base_model_name_or_path": MODEL}).encode()
    adapter = {"adapter_config.json": config, "adapter_model.safetensors": b"adapter"}
    hub.publish("owner/adapter", adapter)
    assert files_in(download("owner/adapter")) == adapter
    assert files_in(download(HF_HUB_OFFLINE=1)) == FILES


def test_a_deleted_blob_comes_back(download):
    (folder(download()) / "model.safetensors").resolve().unlink()
    assert files_in(download()) == FILES


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"XDG_CACHE_HOME": "x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "x", "HF_HOME": "~/h"}, "home/h/hub"),
        ({"HF_HOME": "h", "HF_HUB_CACHE": "c"}, "c"),
    ],
)
def test_where_the_cache_is(download, tmp_path, variables, expected):
    assert folder(download(**variables)).parents[2] == tmp_path / expected


def test_huggingface_hub_finds_what_braid_fetched(download, cache):
    snapshot = folder(download())
    assert huggingface_hub.snapshot_download(MODEL, cache_dir=cache, local_files_only=True) == str(snapshot)
    found = huggingface_hub.try_to_load_from_cache(MODEL, "tokenizer.model", cache_dir=cache)
    assert found is huggingface_hub._CACHED_NO_EXIST
    assert huggingface_hub.scan_cache_dir(cache).warnings == []


def test_braid_finds_what_huggingface_hub_fetched(hub, download, cache):
    for name in FILES:
        huggingface_hub.hf_hub_download(MODEL, name, cache_dir=cache, endpoint=hub.url, token=False)
    hub.front.requests.clear()
    assert files_in(download(HF_HUB_OFFLINE="true")) == FILES
    assert hub.front.requests == []
    assert files_in(download()) == FILES
    assert [request.target.split("/")[5] for request in hub.front.requests] == ["revision", "tree"]


def test_real_hub(real_model):
    assert folder(braid("download", REAL_MODEL)) == real_model


def test_resumes_as_long_as_it_gets_further(hub, download):
    hub.spoil(GET_WEIGHTS, *[cut_at(1000)] * 6)
    assert files_in(download()) == FILES
    assert ranges_asked(hub) == [None, *(f"bytes={n}000-" for n in range(1, 7))]


@pytest.mark.parametrize(
    "fault",
    [
        lambda _: Reply(200, {}, WEIGHTS),
        lambda _: Reply(206, {"Content-Range": "bytes 0-298999/300000"}, WEIGHTS[:-1000]),
        lambda _: Reply(416, {}),
        lambda reply: replace(reply, body=reply.body[:500]),
    ],
    ids=["range ignored", "wrong range", "range refused", "short but well formed"],
)
def test_a_poor_answer_to_a_resume(hub, download, fault):
    hub.spoil(GET_WEIGHTS, cut_at(1000), fault)
    assert files_in(download()) == FILES


def test_server_errors_are_retried(hub, download):
    for step in ["list", "HEAD config.json", "GET config.json", GET_WEIGHTS]:
        hub.spoil(step, *[unavailable] * 4)
    result = download()
    assert files_in(result) == FILES
    assert result.stderr.count("HTTP 503; trying again") == 16


def test_gives_up_and_the_next_run_resumes(hub, download):
    hub.spoil(GET_WEIGHTS, cut_at(1000), *[unavailable] * 5)
    assert download(status=1).stderr.endswith("/model.safetensors: HTTP 503\n")
    assert files_in(download()) == FILES
    assert ranges_asked(hub) == [None, *["bytes=1000-"] * 6]


def test_an_interrupted_update_keeps_the_old_snapshot(hub, download):
    download()
    hub.publish(MODEL, FILES | {"model.safetensors": b"newer"})
    hub.spoil(GET_WEIGHTS, *[unavailable] * 5)
    download(status=1)
    assert files_in(download(HF_HUB_OFFLINE=1)) == FILES


def delayed(seconds):
    return lambda reply: time.sleep(seconds) or reply


def test_a_silent_server_times_out(hub, download):
    hub.spoil(GET_WEIGHTS, delayed(30))
    assert files_in(download(HF_HUB_DOWNLOAD_TIMEOUT=1)) == FILES
    assert len(hub.storage.requests) == 2


def test_more_bytes_than_announced(hub, download, cache):
    hub.spoil(GET_WEIGHTS, lambda _: Reply(200, {}, WEIGHTS + b"!"))
    assert "more than the 300000 bytes" in download(status=1).stderr
    assert not list(cache.rglob("model.safetensors"))


def reversed_body(reply):
    return replace(reply, body=reply.body[::-1])


@pytest.mark.parametrize("name", ["model.safetensors", "chat_template.jinja"])
def test_wrong_bytes_never_enter_the_cache(hub, download, cache, name):
    hub.spoil(f"GET {name}", *[reversed_body] * 3)
    assert "do not have the checksum" in download(status=1).stderr
    assert FILES[name][::-1] not in [path.read_bytes() for path in cache.rglob("*") if path.is_file()]
    assert not list(cache.rglob(name))
    assert files_in(download()) == FILES


def test_a_damaged_partial_file_is_downloaded_again(hub, download, cache):
    hub.spoil(GET_WEIGHTS, cut_at(1000), *[unavailable] * 5)
    download(status=1)
    [partial] = cache.rglob("*.incomplete")
    partial.write_bytes(bytes(len(WEIGHTS)))
    assert files_in(download()) == FILES
    assert not list(cache.rglob("*.incomplete"))


def test_no_other_writer_shares_a_partial_file(hub, download, cache):
    hub.spoil(GET_WEIGHTS, cut_at(1000), *[unavailable] * 5)
    download(status=1)
    [partial] = cache.rglob("*.incomplete")
    foreign = partial.with_name(f"{etag(WEIGHTS)}.incomplete")
    with partial.open("ab") as still_open:
        foreign.write_bytes(bytes(len(WEIGHTS)))
        result = download()
        still_open.write(b"late")
    assert files_in(result) == FILES
    assert foreign.read_bytes() == bytes(len(WEIGHTS))


def test_a_mirror_with_other_etags(hub, download):
    plain = hashlib.sha1(FILES["config.json"]).hexdigest()
    hub.spoil("HEAD config.json", with_headers({"ETag": f'"{plain}"'}))
    hub.spoil("HEAD model.safetensors", with_headers({"X-Linked-Etag": '"5f-3a"'}))
    result = download()
    assert files_in(result) == FILES
    assert result.stderr.count("no checksum") == result.stderr.count("no checksum for model.safetensors") == 1


def test_the_rate_limit_says_how_long_to_wait(hub, download):
    hub.spoil("list", lambda _: Reply(429, {"RateLimit": '"api";r=0;t=0', "Retry-After": "7"}))
    hub.spoil("tree", lambda _: Reply(429, {"RateLimit": '"api";r=5;t=200', "Retry-After": "0"}))
    assert re.findall(r"trying again in (\S+) s", download().stderr) == ["1", "0"]


def test_files_are_listed_page_by_page(hub, download):
    hub.page_size = 2
    assert files_in(download()) == FILES
    listed = huggingface_hub.HfApi(hub.url, token=False).list_repo_files(MODEL)
    assert listed == list(hub.commits[hub.models[MODEL]["main"]])


def test_the_next_page_is_asked_of_the_same_hub(hub, download):
    hub.page_size = 2
    hub.spoil("tree", with_headers({"Link": f'<{hub.storage.url}/tree?recursive=true&cursor=2>; rel="next"'}))
    assert files_in(download(HF_TOKEN="hf_given")) == FILES
    assert [request.headers.get("Authorization") for request in hub.storage.requests] == [None]


def test_a_partial_file_list_is_never_taken_as_complete(hub, download):
    hub.page_size = 2
    hub.spoil("tree", lambda reply: reply, lambda _: Reply(404, {}))
    assert "the whole list of the files" in download(status=2).stderr
    assert files_in(download()) == FILES


def test_a_mirror_without_the_tree_route(hub, download):
    hub.spoil("tree", lambda _: Reply(404, {}))
    assert files_in(download()) == FILES


@pytest.mark.parametrize("step", ["list", "HEAD config.json"])
def test_a_refusal_leaves_a_cached_model_in_use(hub, download, step):
    download()
    hub.publish(MODEL, FILES | {"config.json": b"{}"})
    hub.spoil(step, lambda _: error(401, "RepoNotFound" if step == "list" else "GatedRepo"))
    result = download(HF_TOKEN="hf_expired")
    assert files_in(result) == FILES
    assert "warning: using the cached copy of owner/model" in result.stderr


@pytest.mark.parametrize("command", ["download", "generate", "train"])
@pytest.mark.parametrize("name", [MODEL, "owner/adapter"])
def test_an_unsupported_model_is_refused_before_its_weights(hub, tmp_path, command, name):
    hub.publish(MODEL, FILES | {"config.json": b'{"model_type": "mamba", "vocab_size": 8}'})
    config = json.dumps({"base_model_name_or_path": MODEL}).encode()
    hub.publish("owner/adapter", {"adapter_config.json": config, "adapter_model.safetensors": b"adapter"})
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [1, 2]}])
    options = {"generate": dict(prompt="Hi"), "train": dict(data=rows, output_dir=tmp_path / "out")}.get(command, {})
    env = dict(HF_ENDPOINT=hub.url, HF_HUB_CACHE=tmp_path / "cache", HF_HUB_OFFLINE=None, no_proxy="*")
    said = braid(command, model=name, status=2, env=env | dict(HF_TOKEN="hf_given"), **options).stderr
    assert "the architectures implemented are" in said
    assert hub.storage.requests == []


def test_the_token_can_be_withheld(hub, download, cache):
    cache.mkdir(parents=True)
    (cache.parent / "token").write_text("hf_filed\n")
    for token in [None, "hf_given"]:
        download(HF_TOKEN=token, HF_HUB_DISABLE_IMPLICIT_TOKEN=1)
    said = download("owner/private", status=2, HF_HUB_DISABLE_IMPLICIT_TOKEN="true").stderr
    assert {request.headers.get("Authorization") for request in hub.front.requests} == {None}
    assert "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" in said


@pytest.mark.parametrize(
    ("revision", "written"),
    [("refs/convert/parquet",) * 2, ("refs/pr/7",) * 2, ("release/v2", "release%2Fv2")],
)
def test_a_data_sets_revision_may_have_slashes(hub, download, revision, written):
    hub.publish("datasets/owner/rows", {"a.jsonl": b"{}", "default/b.jsonl": b"[]"}, revision)
    for offline in [None, 1]:
        result = download(f"hf://datasets/owner/rows@{written}/default/*.jsonl", HF_HUB_OFFLINE=offline)
        assert folder(result).read_bytes() == b"[]"


def test_a_refusal_leaves_a_cached_data_set_in_use(hub, download):
    hub.publish("datasets/owner/rows", {"a.jsonl": b"{}"})
    first = download("hf://datasets/owner/rows")
    hub.spoil("list", lambda _: error(401, "RepoNotFound"))
    assert download("hf://datasets/owner/rows").stdout == first.stdout


def test_processes_that_race_download_once(hub, download):
    hub.spoil(GET_WEIGHTS, delayed(0.5))
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: download(), range(3)))
    assert [files_in(result) for result in results] == [FILES] * 3
    assert len(hub.storage.requests) == 1


def test_an_unreachable_hub_leaves_the_cache_in_use(hub, download):
    download()
    hub.spoil("list", lambda reply: replace(reply, cut_at=0), lambda _: Reply(200, {}, b"<html>Log in to the Wi-Fi"))
    for _ in range(2):
        result = download()
        assert files_in(result) == FILES
        assert "warning: using the cached copy of owner/model" in result.stderr


@pytest.mark.parametrize("from_file", [False, True])
def test_the_token_goes_to_the_hub_alone(hub, download, cache, from_file):
    cache.mkdir(parents=True)
    (cache.parent / "token").write_text("hf_filed\n")
    download(HF_TOKEN=None if from_file else "hf_given")
    sent = {request.headers.get("Authorization") for request in hub.front.requests}
    assert sent == {"Bearer hf_filed" if from_file else "Bearer hf_given"}
    assert [request.headers.get("Authorization") for request in hub.storage.requests] == [None]


def test_proxy(hub, download):
    proxy = Server(
        lambda request: (hub.storage if hub.storage.url + "/" in request.target else hub.front).route(request)
    )
    assert files_in(download(http_proxy=proxy.url)) == FILES
    assert proxy.requests and not hub.front.requests and not hub.storage.requests
    download(http_proxy=proxy.url, NO_PROXY="127.0.0.1")
    assert hub.front.requests
    proxy.stop()


def test_certificate_variables(download, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "trusted" / "hub.pem"
    certificate.parent.mkdir()
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", certificate.parent], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure = MockHub(tls)
    secure.publish(MODEL, FILES)
    assert "SSL_CERT_FILE" in download(HF_ENDPOINT=secure.url, status=1).stderr
    for name in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR"]:
        trust = {name: certificate.parent if name == "SSL_CERT_DIR" else certificate}
        assert files_in(download(HF_ENDPOINT=secure.url, HF_HUB_CACHE=name, **trust)) == FILES
    secure.stop()


@pytest.mark.parametrize("shard", ["../../../../../x.safetensors", "{tmp}/x.safetensors", "config.json", 7])
def test_an_index_cannot_name_files_elsewhere(hub, download, tmp_path, shard):
    shard = shard.format(tmp=tmp_path) if isinstance(shard, str) else shard
    hub.publish(MODEL, {str(shard): WEIGHTS} | SMALL | {"model.safetensors.index.json": index(shard)})
    assert "is not a safetensors file inside the model's folder" in download(status=2).stderr
    assert hub.storage.requests == []


def test_the_server_cannot_name_files_elsewhere(hub, download, cache):
    hub.spoil("list", lambda _: Reply(200, {}, b'{"sha": "../../../x", "siblings": []}'))
    assert '"../../../x" is not a commit id' in download(status=1).stderr
    hub.spoil("HEAD model.safetensors", with_headers({"X-Linked-Etag": '"../../../x"'}))
    assert '"../../../x" is not a usable etag' in download(status=1).stderr
    assert list(cache.parent.iterdir()) == [cache]


def test_a_redirect_cannot_read_local_files(hub, download, tmp_path):
    (tmp_path / "local").write_bytes(WEIGHTS)
    hub.spoil(GET_WEIGHTS, lambda _: Reply(302, {"Location": (tmp_path / "local").as_uri()}))
    assert '"file"' in download(status=1).stderr


@pytest.mark.parametrize("name", ["./missing", "../missing", "/missing/model", "a/b/c", "a--b/c"])
def test_a_path_that_is_no_folder_asks_no_server(hub, download, name):
    assert f"{name} is not a folder" in download(name, status=2).stderr
    assert hub.front.requests == []


def test_a_folder_comes_before_the_hub(hub, download, tmp_path):
    (tmp_path / MODEL).mkdir(parents=True)
    (tmp_path / MODEL / "config.json").write_text("{}")
    assert folder(download()) == Path(MODEL)
    assert "has no revision 'v2'" in download(revision="v2", status=2).stderr
    assert "is a file" in download(f"{MODEL}/config.json", status=2).stderr
    assert hub.front.requests == []


def test_unknown_model_or_revision(download):
    assert "shows no such model" in download("owner/other", status=2).stderr
    assert "has no branch, tag or commit 'v9'" in download(revision="v9", status=2).stderr
    assert "is not the name of a branch" in download(revision="../../x", status=2).stderr


@pytest.mark.parametrize("status", [401, 403])
def test_gated_model(hub, download, status):
    hub.spoil("HEAD tokenizer.json", lambda _: error(status, "GatedRepo"))
    message = download(status=2).stderr
    assert f"accept its terms at {hub.url}/{MODEL}" in message and "HF_TOKEN" in message


def test_offline_and_not_cached(hub, download):
    assert "HF_HUB_OFFLINE" in download(HF_HUB_OFFLINE=1, status=2).stderr
    assert hub.front.requests == []
    (folder(download()) / "model.safetensors").unlink()
    assert "holds no model.safetensors" in download(HF_HUB_OFFLINE=1, status=2).stderr


@pytest.mark.parametrize(
    ("files", "lacks"),
    [
        (SMALL | {"pytorch_model.bin": b"pickle"}, "model.safetensors or model.safetensors.index.json"),
        (SMALL | {"model.safetensors.index.json": index("gone.safetensors")}, "gone.safetensors"),
        ({"model.gguf": b"other"}, "config.json or adapter_config.json"),
    ],
)
def test_a_repository_that_braid_cannot_read(hub, download, files, lacks):
    hub.publish(MODEL, files)
    assert f"{MODEL} has no {lacks}" in download(status=2).stderr
