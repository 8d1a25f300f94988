"""A server under load, with clients that misbehave, and when it starts and stops."""

import json
import os
import random
import resource
import selectors
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from tests.support.models import make_text_model
from tests.support.processes import ending, is_alive, wait_until
from tests.support.programs import refusal
from tests.support.server import serving

pytestmark = pytest.mark.threads

PATH = "/v1/completions"
# It would take minutes.
ENDLESS = dict(prompt="Hi", max_tokens=900_000, ignore_eos=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_text_model(tmp_path_factory.mktemp("text"), max_position_embeddings=10**6)


def test_64_clients_with_disconnects_and_malformed_requests(model):
    def good(index):
        return dict(prompt=[7] * (index % 3 * 20) + [index] * 5, max_tokens=10 + index, seed=index, temperature=1)

    def client(index):
        draw = random.Random(index)
        texts = set()
        for kind in draw.sample(["whole", "stream", "drop", "drop_stream", "half_sent", "garbage", "bad_field"], 7):
            if kind == "whole":
                # The longer requests cannot all finish without preemption.
                several = good(index) | dict(prompt=[good(index)["prompt"]] * 12)
                texts |= {choice["text"] for choice in server.complete(**several)["choices"]}
            elif kind == "stream":
                chunks = server.client.completions.create(
                    model="m", stream=True, extra_body={"ignore_eos": True}, **good(index)
                )
                texts.add("".join(chunk.choices[0].text for chunk in chunks))
            elif kind.startswith("drop"):
                long = ENDLESS | dict(max_tokens=500, n=2, stream=kind == "drop_stream")
                with closing(server.send(PATH, long)) as connection:
                    if long["stream"]:
                        with connection.getresponse() as response:
                            response.read(draw.randint(1, 2000))
            elif kind == "bad_field":
                assert server.request(PATH, good(index) | dict(top_p=7))[0] == 400
            else:
                half = f"POST {PATH} HTTP/1.1\r\nContent-Length: 99\r\n\r\n{{".encode()
                with socket.create_connection(("127.0.0.1", server.port)) as raw:
                    raw.sendall(half if kind == "half_sent" else draw.randbytes(300) + b"\r\n\r\n")
        return texts

    with serving(model=model, cache_tokens=640) as server, ThreadPoolExecutor(64) as pool:
        found = list(pool.map(client, range(64)))
        server.wait_for(answers_running=0, answers_waiting=0, cache_pages_held=0)
        assert server.metric("preemptions_total") > 0
        assert found == [{server.complete(**good(index))["choices"][0]["text"]} for index in range(64)]
        # Every KV cache page can still be used.
        assert server.complete([3] * 600, max_tokens=40)["usage"]["total_tokens"] == 640


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_a_dropped_client_makes_room(stream, model):
    with serving(model=model, max_sequences=1, max_queue=1) as server:
        clients = [server.send(PATH, ENDLESS | dict(stream=stream)) for _ in range(2)]
        server.wait_for(answers_running=1, answers_waiting=1)
        status, reply = server.request(PATH, dict(prompt="Hi"))
        assert (status, reply["error"]["code"]) == (429, "queue_full")
        assert server.metric("cache_pages_held") > 0
        for connection in clients:
            connection.close()
        server.wait_for(answers_running=0, answers_waiting=0, cache_pages_held=0)
        server.complete("Hi")


def test_health_and_refusals_are_prompt_under_a_thousand_connections(model):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with serving(model=model, max_sequences=1, max_queue=299) as server, ExitStack() as stack:
        unanswered = stack.enter_context(selectors.DefaultSelector())
        # The connections then reach the server in one burst.
        server.process.send_signal(signal.SIGSTOP)
        for _ in range(1000):
            unanswered.register(stack.enter_context(closing(server.send(PATH, ENDLESS))).sock, selectors.EVENT_READ)
        health = stack.enter_context(closing(server.send("/health")))
        server.process.send_signal(signal.SIGCONT)
        # An idle connection is closed after 5 s, so this timeout is too short to wait for its thread.
        deadline = time.monotonic() + 4.5
        health.sock.settimeout(4.5)
        assert health.getresponse().status == 200
        while len(unanswered.get_map()) > 300 and time.monotonic() < deadline:
            for key, _ in unanswered.select(0.1):
                assert key.fileobj.recv(100).startswith(b"HTTP/1.1 429")
                unanswered.unregister(key.fileobj)
        assert len(unanswered.get_map()) == 300


@pytest.mark.parametrize(("slots", "max_tokens"), [(4, 100_000), (1, 300)])
def test_a_request_for_many_answers_shares_the_slots(model, slots, max_tokens):
    with serving(model=model, max_sequences=slots) as server:
        alone = server.complete("Hello", max_tokens=5)["choices"][0]["text"]
        with closing(server.send(PATH, ENDLESS | dict(n=128, max_tokens=max_tokens))):
            server.wait_for(answers_running=slots)
            with closing(
                server.send(PATH, dict(prompt="Hello", max_tokens=5, temperature=0, ignore_eos=True))
            ) as other:
                other.sock.settimeout(20)
                assert json.load(other.getresponse())["choices"][0]["text"] == alone
            assert server.metric("answers_waiting") > 100


@pytest.mark.parametrize("stages", [1, 2])
def test_sigterm_drains(stages, model):
    with serving(model=model, pipeline_stages=stages, max_sequences=1) as server:
        blocking = server.send(PATH, ENDLESS)
        server.wait_for(answers_running=1)
        waiting = server.send(PATH, ENDLESS | dict(max_tokens=40))
        server.wait_for(answers_waiting=1)
        server.process.terminate()
        wait_until(lambda: server.request("/health")[0] == 503)
        assert server.request(PATH, dict(prompt="Hi"))[0] == 503
        blocking.close()
        with closing(waiting):
            assert json.load(waiting.getresponse())["usage"]["completion_tokens"] == 40
        assert ending(server.process)[0] == 0


def test_a_lost_stage_ends_the_server(model):
    with serving(model=model, pipeline_stages=2) as server:
        pid = server.process.pid
        workers = [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        os.kill(workers[0], signal.SIGKILL)
        status, said = ending(server.process)
        assert status == 1 and "rank 0" in said and not any(map(is_alive, workers))


def test_a_failed_start_says_why(model, tmp_path):
    with serving(model=model, env={"BRAID_API_KEY": "k"}) as server:
        assert "Address already in use" in refusal("serve", model=model, port=server.port)
        assert server.request("/v1/models", headers={"Authorization": ""})[0] == 401
        listening = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        assert f"0100007F:{server.port:04X}" in [words[1] for words in listening if words[3] == "0A"]
    assert "no-model" in refusal("serve", model=tmp_path / "no-model", port=0)
    assert "room for 64" in refusal("serve", model=model, port=0, max_context=100, cache_tokens=64)
    assert "cache_tokens" in refusal("serve", model=model, port=0, cache_tokens=2 * 10**9)


def test_damaged_weights_are_an_error_and_no_answer(tmp_path):
    folder = make_text_model(tmp_path)
    weights = load_file(folder / "model.safetensors")
    weights["model.norm.weight"][0] = float("nan")
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with serving(model=folder) as server:
        status, reply = server.request(PATH, dict(prompt="Hi"))
        assert status == 500 and "not finite" in reply["error"]["message"]
        assert "not finite" in server.request(PATH, dict(prompt="Hi", stream=True))[1]
