"""Multi-node rendezvous: which processes may join a job, and which addresses it listens on."""

import datetime
import json
import shlex
import socket
import stat
import subprocess

import torch.distributed

from tests.support.processes import SECOND_NODE, ending, free_port, isolated, wait_until, worker
from tests.support.programs import command


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_stores_contents_are_not_enough_to_join(job):
    port, folder = free_port(), job["output_dir"]
    job |= dict(max_steps=1)
    with worker(0, 2, port, job) as first:
        wait_until(lambda: is_listening(port))
        store = torch.distributed.TCPStore("127.0.0.1", port, timeout=datetime.timedelta(seconds=60))
        posted = store.get("braid/notice").decode()
        notice = json.loads(posted)
        with socket.create_connection(("127.0.0.1", notice["port"]), timeout=60) as link:
            link.sendall(json.dumps(notice | dict(job=f"{folder}/", rank=1, world_size=2)).encode() + b"\n")
            assert "the job's secret" in json.loads(link.makefile().readline()).get("refusal", "")
        (secret,) = folder.glob(".braid-secret-*")
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600 and secret.read_text().split()[1] not in posted
        with worker(1, 2, port, job) as second:
            assert [ending(first)[0], ending(second)[0]] == [0, 0]
    assert not secret.exists()


def test_a_master_whose_name_resolves_locally_to_loopback_listens_only_where_others_reach_it(job, tmp_path):
    for node, address in enumerate(["127.0.1.1", "10.7.0.1"]):
        (tmp_path / f"hosts{node}").write_text(f"127.0.0.1 localhost\n{address} head\n")
    words = shlex.join(command("train", **job, max_steps=1, ranks=1, nnodes=2, master_addr="head"))
    script = f"""
        {SECOND_NODE}
        mount --bind {tmp_path}/hosts0 /etc/hosts
        ip link add spare type veth peer name spare2; ip address add 10.8.0.1/24 dev spare; ip link set spare up
        timeout 20 {words} --node-rank 0 || echo "status $?"
        GLOO_SOCKET_IFNAME=near {words} --node-rank 0 & first=$!
        until [ $(ss -Hltn | wc -l) -ge 2 ]; do sleep 0.05; done
        ss -Hltn | awk '{{print "listening", $4}}'
        $there unshare --mount bash -c 'mount --bind {tmp_path}/hosts1 /etc/hosts; "$@"' - {words} --node-rank 1
        wait $first
    """
    result = subprocess.run(isolated(script), capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    assert "status 2" in result.stdout and "GLOO_SOCKET_IFNAME" in result.stderr and "10.8.0.1" in result.stderr
    listening = {line.split()[1].rpartition(":")[0] for line in result.stdout.splitlines() if "listening" in line}
    assert listening == {"10.7.0.1"}
