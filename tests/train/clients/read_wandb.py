"""Prints what a W&B offline file holds, as JSON. It runs in the trackers' environment, for W&B's message types."""

import json
import struct
import sys
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK = 32768


def records(data):
    """The file is a LevelDB log after a header of 7 bytes. A record is whole (1), or is in parts that end with a 4."""
    at, parts = 7, b""
    while at + 7 <= len(data):
        if BLOCK - at % BLOCK < 7:
            at += BLOCK - at % BLOCK
            continue
        size, kind = struct.unpack_from("<HB", data, at + 4)
        parts += data[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""


def fields(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


held = dict(history=[], config={})
for record in records(Path(sys.argv[1]).read_bytes()):
    kind = record.WhichOneof("record_type")
    if kind == "run":
        held |= dict(id=record.run.run_id, name=record.run.display_name, project=record.run.project)
    elif kind == "config":
        held["config"] |= fields(record.config.update)
    elif kind == "history":
        held["history"].append(fields(record.history.item))
    elif kind == "exit":
        held["exit_code"] = record.exit.exit_code
print(json.dumps(held))
