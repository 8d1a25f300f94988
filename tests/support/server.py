"""A real braid serve on loopback, and ways to talk to it."""

import http.client
import json
import subprocess
import urllib.parse
from contextlib import closing, contextmanager
from functools import cached_property

from tests.support.processes import running, wait_until
from tests.support.programs import command


class Server:
    def __init__(self, process, url, key):
        self.process = process
        self.port = urllib.parse.urlsplit(url).port
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.url, self.key = url, key

    @cached_property
    def client(self):
        import openai  # A GPU machine may lack it.

        direct = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=self.url, api_key=self.key or "none", max_retries=0, http_client=direct)

    def send(self, path, body=None, headers=None):
        """Sends the request, and returns the connection without reading from it."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, text, self.headers | (headers or {}))
        return connection

    def request(self, path, body=None, headers=None):
        with closing(self.send(path, body, headers)) as connection:
            response = connection.getresponse()
            text = response.read().decode()
            return response.status, json.loads(text) if "json" in response.getheader("Content-Type") else text

    def complete(self, prompt, model="m", **fields):
        """Greedy, with log-probs and no stop token, unless the fields say otherwise."""
        usual = dict(model=model, prompt=prompt, temperature=0, logprobs=1, ignore_eos=True)
        status, reply = self.request("/v1/completions", usual | fields)
        assert status == 200, reply
        return reply

    def metric(self, name):
        figures = dict(line.rsplit(" ", 1) for line in self.request("/metrics")[1].splitlines() if line[0] != "#")
        return float(figures[f"braid_{name}"])

    def wait_for(self, **figures):
        wait_until(lambda: all(self.metric(name) == value for name, value in figures.items()))


@contextmanager
def serving(env=None, **options):
    """Serves the model under the name "m"."""
    words = command("serve", **dict(port=0, served_model_name="m") | options)
    with running(words, env, stdout=subprocess.PIPE) as process:
        url = process.stdout.readline().strip()
        assert url, process.stderr.read()
        yield Server(process, url, options.get("api_key") or (env or {}).get("BRAID_API_KEY"))
