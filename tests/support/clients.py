"""Local stand-ins for the services that a run reports and uploads to, and what keeps their clients on this machine."""

import base64
import gzip
import hashlib
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

TOKEN = "hf_for_the_stand_in"


@contextmanager
def dead_port(listens=False):
    """The address of a port that refuses connections or, if it listens, accepts them and never answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listens:
            held.listen(64)
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def local_only(home):
    """Variables that turn the clients' telemetry off, hide the user's accounts, and fail requests to other hosts."""
    with dead_port() as proxy:
        proxies = dict(http_proxy=proxy, https_proxy=proxy, all_proxy=None, no_proxy="127.0.0.1")
        yield proxies | {name.upper(): value for name, value in proxies.items()} | dict(
            DO_NOT_TRACK="true", MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_TRACKING_URI=proxy,
            WANDB_ERROR_REPORTING="false", WANDB_MODE="offline", WANDB_BASE_URL=proxy, WANDB_API_KEY=None,
            WANDB_DIR=None, WANDB_CONFIG_DIR=home, WANDB_CACHE_DIR=home, WANDB_DATA_DIR=home, NETRC=home / "netrc",
            HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_XET="1", HF_HOME=home, HF_ENDPOINT=proxy, HF_TOKEN=None,
        )  # fmt: skip


class JsonHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = self.reply_to(urlsplit(self.path).path, body)
        text = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = do_PUT = answer


class UploadHandler(JsonHandler):
    def reply_to(self, path, body):
        hub = self.server
        hub.received += body
        if hub.broken_path and hub.broken_path in path:
            return 500, {"error": "the stand-in is broken"}
        if self.command == "PUT":
            hub.large_files[hashlib.sha256(body).hexdigest()] = body
            return 200, {}
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {"error": "Invalid credentials"}
        return hub.route(path, body)


class UploadHub(ThreadingHTTPServer):
    """The hub's API for creating a repository and committing to it, with weights sent through Git LFS."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), UploadHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.large_files, self.received, self.broken_path = {}, {}, b"", None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def route(self, path, body):
        if path == "/api/validate-yaml":
            return 200, {"errors": [], "warnings": []}
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization'] or 'me'}/{asked['name']}"
            status = 409 if name in self.repositories else 200
            is_private = bool(asked.get("private")) or asked.get("visibility") == "private"
            self.repositories.setdefault(name, dict(private=is_private, files={}, commits=0))
            return status, {"url": f"{self.url}/{name}"}
        if path.endswith("/info/lfs/objects/batch"):
            action = {"upload": {"href": f"{self.url}/large"}}
            return 200, {"objects": [item | {"actions": action} for item in json.loads(body)["objects"]]}
        owner, name, call, *_ = [*path.removeprefix("/api/models/").split("/"), "", ""]
        if (repository := self.repositories.get(f"{owner}/{name}")) is None:
            return 404, {"error": "Repository not found"}
        if call == "auth-check":
            return (403, {"error": "read only"}) if repository.get("read_only") else (200, {})
        if call == "preupload":
            files = [file["path"] for file in json.loads(body)["files"]]
            modes = {file: "lfs" if file.endswith((".safetensors", ".gguf")) else "regular" for file in files}
            return 200, {"files": [dict(path=file, uploadMode=modes[file], shouldIgnore=False) for file in files]}
        if call == "commit":
            self.commit(repository, map(json.loads, body.splitlines()))
            return 200, {"commitUrl": f"{self.url}/{owner}/{name}/commit/{'a' * 40}", "commitOid": "a" * 40}
        siblings = [{"rfilename": file} for file in repository["files"]]
        return 200, {"id": f"{owner}/{name}", "private": repository["private"], "siblings": siblings}

    def commit(self, repository, operations):
        repository["commits"] += 1
        for operation in operations:
            kind, file = operation["key"], operation["value"]
            if kind == "file":
                repository["files"][file["path"]] = base64.b64decode(file["content"])
            elif kind == "lfsFile":
                repository["files"][file["path"]] = self.large_files[file["oid"]]
            elif kind == "deletedFile":
                del repository["files"][file["path"]]


@contextmanager
def upload_hub(home, python):
    """Gives the stand-in, whose `env` points a braid command at it."""
    with local_only(home) as variables, UploadHub() as hub:
        hub.env = variables | dict(HF_ENDPOINT=hub.url, HF_TOKEN=TOKEN, BRAID_PYTHON=python)
        yield hub
        hub.shutdown()


class WandbHandler(JsonHandler):
    def reply_to(self, path, body):
        if self.command == "PUT":
            return 200, {}
        asked = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body)
        if path == "/graphql":
            return 200, {"data": self.server.query(asked["query"], asked.get("variables") or {})}
        if chunk := asked.get("files", {}).get("wandb-history.jsonl"):
            lines = dict(enumerate(chunk["content"], chunk["offset"]))
            self.server.runs[path.split("/")[-2]] |= lines
        return 200, {}


class WandbServer(ThreadingHTTPServer):
    """As much of W&B's API as its client needs to start a run, stream its history and resume it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), WandbHandler)
        self.url, self.runs = f"http://127.0.0.1:{self.server_port}", {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def history(self):
        return [json.loads(lines[number]) for lines in self.runs.values() for number in sorted(lines)]

    def query(self, text, variables):
        project = {"id": "1", "name": "braid", "entity": {"id": "1", "name": "me"}}
        name = variables.get("name")
        if "createRunFiles" in text:
            files = [{"name": file, "uploadUrl": f"{self.url}/files"} for file in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if "upsertBucket" in text:
            lines = self.runs.setdefault(name, {}) if name else {}
            bucket = dict(id="1", name=name, project=project, historyLineCount=len(lines))
            return {"upsertBucket": {"bucket": bucket, "inserted": not lines}}
        if "historyTail" in text and name in self.runs:
            lines = list(self.runs[name].values())
            bucket = dict(id="1", name=name, config="{}", summaryMetrics="{}", wandbConfig='{"t": 1}', eventsTail="[]")
            bucket |= dict(historyLineCount=len(lines), historyTail=json.dumps(lines[-1:]))
            return {"model": project | {"bucket": bucket | dict(logLineCount=0, eventsLineCount=0)}}
        return {"viewer": {"id": "1", "entity": "me", "username": "me"}, "model": project}
