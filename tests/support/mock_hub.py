"""A Hugging Face hub on 127.0.0.1 that can be told to misbehave."""

import hashlib
import json
import re
import threading
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str  # a whole URL when it was sent to a proxy
    headers: dict[str, str]


@dataclass
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes = b""
    cut_at: int | None = None  # the connection closes after so many bytes of the body


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        reply = self.server.answer(Request(self.command, self.path, dict(self.headers)))
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body[: reply.cut_at])
            self.close_connection = reply.cut_at is not None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, route, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.route = route
        self.requests = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def answer(self, request):
        self.requests.append(request)
        return self.route(request)

    def handle_error(self, *_):
        """Ignores errors, because clients hang up on a server that misbehaves."""

    def stop(self):
        self.shutdown()
        self.server_close()


def etag(data):
    """The ETag of a large file."""
    return hashlib.sha256(data).hexdigest()


def blob_id(data):
    """The ETag of a small file, which is stored directly in git."""
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def error(status, code):
    return Reply(status, {"X-Error-Code": code})


def contents(request, data):
    start = int(re.fullmatch(r"bytes=(\d+)-", request.headers.get("Range", "bytes=0-"))[1])
    if start == 0:
        return Reply(200, {}, data)
    return Reply(206, {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}, data[start:])


class MockHub:
    """Like the real hub, it redirects small files within itself, and safetensors to a storage server."""

    def __init__(self, tls=None):
        self.front = Server(self.route_front, tls)
        self.storage = Server(self.route_storage, tls)
        self.url = self.front.url
        self.models = defaultdict(dict)  # name, revision -> commit
        self.commits = {}  # commit -> files
        self.faults = defaultdict(list)
        self.page_size = 1000  # of /tree, and the most files that a summary lists

    def stop(self):
        self.front.stop()
        self.storage.stop()

    def publish(self, model, files, revision="main"):
        commit = blob_id(repr(files).encode())
        self.models[model] |= {revision: commit, commit: commit}
        self.commits[commit] = files
        return commit

    def spoil(self, step, *faults):
        """Queues faults.

        Each is a function that changes or replaces one future reply to `step`: "list", "tree", "HEAD FILE" or "GET
        FILE".
        """
        self.faults[step] += faults

    def spoiled(self, step, reply):
        return self.faults[step].pop(0)(reply) if self.faults[step] else reply

    def route_front(self, request):
        path = urlsplit(request.target).path
        repository = "(?:datasets/)?[^/]+/[^/]+"
        match = re.fullmatch(
            rf"(/api/models|/api(?=/datasets/)|/cached|)/({repository})/(revision|resolve|tree)/([^/]+)/?(.*)", path
        )
        if not match or match[2] not in self.models:
            return error(401, "RepoNotFound")
        prefix, model, action, revision, name = map(unquote, match.groups())
        if not (commit := self.models[model].get(revision)):
            return error(404, "RevisionNotFound")
        files = self.commits[commit]
        if action == "revision":
            info = {"id": model, "sha": commit, "siblings": [{"rfilename": file} for file in files][: self.page_size]}
            return self.spoiled("list", Reply(200, {}, json.dumps(info).encode()))
        if action == "tree":
            return self.spoiled("tree", self.tree_page(request, files))
        if name not in files:
            return error(404, "EntryNotFound")
        data = files[name]
        headers = {"X-Repo-Commit": commit}
        if name.endswith(".safetensors"):
            location = f"{self.storage.url}/{commit}/{match[5]}"
            headers |= {"Location": location, "X-Linked-Etag": f'"{etag(data)}"', "X-Linked-Size": len(data)}
            reply = Reply(302, headers, b"Found")
            return self.spoiled(f"HEAD {name}", reply) if request.method == "HEAD" else reply
        if not prefix:
            return Reply(307, headers | {"Location": "/cached" + path}, b"Moved")
        reply = contents(request, data)
        reply.headers |= headers | {"ETag": f'W/"{blob_id(data)}"'}
        return self.spoiled(f"{request.method} {name}", reply)

    def tree_page(self, request, files):
        url = urlsplit(request.target)
        query = parse_qs(url.query)
        folders = sorted({name.rpartition("/")[0] for name in files} - {""})
        entries = [dict(type="directory", path=name, oid="0" * 40) for name in folders]
        entries += [dict(type="file", path=name, size=len(data), oid=blob_id(data)) for name, data in files.items()]
        if query.get("recursive", [""])[0].lower() != "true":
            entries = [entry for entry in entries if "/" not in entry["path"]]
        start = int(query.get("cursor", [0])[0])
        end = start + self.page_size
        link = {"Link": f'<{self.url}{url.path}?recursive=true&cursor={end}>; rel="next"'}
        return Reply(200, link if end < len(entries) else {}, json.dumps(entries[start:end]).encode())

    def route_storage(self, request):
        _, commit, name = unquote(urlsplit(request.target).path).split("/", 2)
        reply = contents(request, self.commits[commit][name])
        reply.headers["ETag"] = '"of-the-storage"'
        return self.spoiled(f"{request.method} {name}", reply)
