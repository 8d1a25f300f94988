"""Access control: cross-origin requests, other host names, and users who can read the server's command line."""

from contextlib import closing
from pathlib import Path

import pytest

from tests.support.models import make_text_model
from tests.support.programs import refusal
from tests.support.server import serving

PATH = "/v1/completions"
SHORT = dict(prompt="Hi", max_tokens=1)
APP = "https://app.example"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_text_model(tmp_path_factory.mktemp("text"))


@pytest.fixture(scope="module")
def keyless(model):
    with serving(model=model) as server:
        yield server


def exchange(server, method, headers, body=None):
    """The status and headers of the reply."""
    with closing(server.send("/health")) as connection:
        connection.getresponse().read()
        connection.request(method, PATH, body, headers)
        reply = connection.getresponse()
        reply.read()
        return reply.status, reply.headers


@pytest.mark.parametrize("host", ["page.example", "page.example:8000", "127.0.0.1.page.example", "localhost.example"])
def test_a_foreign_host_is_refused(keyless, host):
    for path, body in [(PATH, SHORT), ("/v1/models", None)]:
        status, reply = keyless.request(path, body, {"Host": host})
        assert (status, reply["error"]["code"]) == (403, "host_not_allowed")


@pytest.mark.parametrize("host", ["localhost", "LocalHost:9", "127.0.0.1:9", "[::1]:9"])
def test_loopback_names_are_answered(keyless, host):
    assert keyless.request(PATH, SHORT, {"Host": host})[0] == 200


@pytest.mark.parametrize("origin", [APP, "null", "http://localhost:3000"])
def test_a_foreign_origin_is_refused(keyless, origin):
    status, reply = keyless.request(PATH, SHORT, {"Origin": origin, "Content-Type": "text/plain"})
    assert (status, reply["error"]["code"]) == (403, "origin_not_allowed")
    status, headers = exchange(keyless, "OPTIONS", {"Origin": origin})
    assert status == 403 and "Access-Control-Allow-Origin" not in headers


def test_an_allowed_origin_passes_the_preflight_and_still_needs_the_key(model):
    with serving(model=model, api_key="secret", allowed_origins=["HTTPS://App.example:443/"]) as server:
        status, headers = exchange(server, "OPTIONS", {"Origin": APP, "Access-Control-Request-Headers": "x-sdk"})
        assert status == 204 and "POST" in headers["Access-Control-Allow-Methods"]
        assert (headers["Access-Control-Allow-Origin"], headers["Access-Control-Allow-Headers"]) == (APP, "x-sdk")
        for key, expected in [({}, 401), (server.headers, 200)]:
            status, headers = exchange(server, "POST", {"Origin": APP} | key, '{"prompt": "Hi", "stream": true}')
            assert (status, headers["Access-Control-Allow-Origin"]) == (expected, APP)
        assert server.request(PATH, SHORT, {"Origin": APP + ".org"})[0] == 403
        assert server.request(PATH, SHORT, {"Host": "proxy.example"})[0] == 200


def test_every_origin_and_a_proxys_name_can_be_allowed(model):
    with serving(model=model, allowed_origins=["*", APP]) as server:
        assert server.request(PATH, SHORT, {"Origin": "http://page.example"})[0] == 200
        assert server.request(PATH, SHORT, {"Host": "app.example"})[0] == 200
        assert server.request(PATH, SHORT, {"Host": "page.example"})[0] == 403


@pytest.mark.parametrize("origin", ["app.example", "https://", "https://*.example", APP + "/chat"])
def test_what_is_no_origin_is_refused(model, origin):
    assert "is not an origin" in refusal("serve", model=model, port=0, allowed_origins=origin)


@pytest.mark.parametrize("stages", [1, 2])
def test_the_key_leaves_the_command_line(model, stages):
    with serving(model=model, api_key="open-sesame", pipeline_stages=stages) as server:
        pid = server.process.pid
        for process in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
            assert b"sesame" not in Path(f"/proc/{process}/cmdline").read_bytes()
        assert server.request(PATH, SHORT)[0] == 200
        assert server.request(PATH, SHORT, {"Authorization": "Bearer " + "*" * len("open-sesame")})[0] == 401


def test_a_range_header_does_not_cut_the_reply(keyless):
    for wanted in ["bytes=0-9", "bytes=0-1,4-5", "bytes=99999-"]:
        status, reply = keyless.request(PATH, SHORT, {"Range": wanted})
        assert (status, reply["usage"]["completion_tokens"]) == (200, 1)
        assert keyless.request(PATH, SHORT | dict(top_p=7), {"Range": wanted})[1]["error"]["param"] == "top_p"
