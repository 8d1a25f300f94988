import json
import os

import pytest

from tests.support.programs import BUILD, REAL_MODEL, braid


def report(*words, **variables):
    return json.loads(braid("doctor", "--json", *words, env=variables).stdout)


def test_this_machine_with_reasons_only_on_request():
    found = report()
    assert found["cpu"]["threads"] == len(os.sched_getaffinity(0))
    assert found["memory_bytes"] == pytest.approx(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), rel=0.1)
    assert found["kernels"]["cpu attention"] == found["io"]["gloo over loopback"] == {"works": True}
    assert found["kernels"]["cpu bf16 in hardware"] == {"works": False}
    plain, verbose = braid("doctor"), braid("doctor", verbose=True)
    assert "no   cpu bf16 in hardware\n" in plain.stdout and plain.stderr == ""
    assert "no   cpu bf16 in hardware: this CPU lacks it" in verbose.stdout


def test_a_path_that_fails_says_why():
    verdict = report("--verbose", HF_HUB_CACHE="/proc/hub")["io"]["hub cache"]
    assert not verdict["works"] and "/proc" in verdict["reason"]


def test_a_described_server():
    found = report(HWLOC_SYNTHETIC="package:2 numa:2(memory=256GiB) core:8 pu:2")
    assert (found["cpu"]["packages"], found["cpu"]["cores"], found["cpu"]["threads"]) == (2, 32, 64)
    assert found["numa"] == [{"node": node, "cores": 8, "memory_bytes": 256 << 30} for node in range(4)]


@pytest.mark.parametrize(
    ("islands", "interconnect", "links"),
    [("aaaa", "NVLink", ["NVLink"] * 3), ("aabb", "PCIe", ["NVLink", "PCIe", "PCIe"])],
)
def test_nvidia_gpus_and_hints_that_never_override_the_users(islands, interconnect, links, tmp_path):
    (tmp_path / "libnvidia-ml.so.1").symlink_to(BUILD / "tests" / "libnvml_shim.so")
    found = report(
        LD_LIBRARY_PATH=tmp_path, SHIM_GPUS=islands, NCCL_P2P_DISABLE=1, NCCL_IB_DISABLE=None, NCCL_NVLS_ENABLE=None
    )
    assert found["gpus"][0] == {"name": "NVIDIA H100 80GB HBM3", "memory_bytes": 80 << 30, "links": ["-", *links]}
    assert found["interconnect"] == interconnect
    assert found["variables"]["NCCL_P2P_DISABLE"] == found["variables"]["NCCL_IB_DISABLE"] == "1"
    assert ("NCCL_NVLS_ENABLE" in found["variables"]) == (interconnect == "NVLink")


def test_nfs_is_warned_of_only_when_the_cache_is_in_use(real_model, tmp_path):
    variables = dict(LD_PRELOAD=BUILD / "tests" / "libnfs_shim.so", HF_HUB_CACHE=tmp_path / "nfs", HF_HUB_OFFLINE=1)
    assert report(**variables)["warnings"] == []
    (tmp_path / "nfs").symlink_to(real_model.parents[2])
    assert "is on NFS" in report(**variables)["warnings"][0]
    assert "is on NFS" in braid("download", REAL_MODEL, env=variables).stderr
    assert "NFS" not in braid("download", real_model, env=variables).stderr
