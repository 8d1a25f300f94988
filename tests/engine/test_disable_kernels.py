"""disable_kernels on the CPU. tests/null_gpu covers it on a mock GPU, which logs each kernel launch."""

import json

import pytest

from tests.support.layouts import THREE_STEPS, assert_same_result
from tests.support.programs import braid, refusal
from tests.support.saves import result_of


def test_each_disabled_kernel_falls_back_to_the_portable_implementation(job, tmp_path):
    doctors = json.loads(braid("doctor", json=True).stdout)["kernels"]
    names = [name for name in doctors if name.startswith("cpu") and not name.endswith("in hardware")]
    runs = dict(
        fused={}, one=dict(disable_kernels="SwiGLU"), all=dict(disable_kernels=names), portable=dict(kernels="portable")
    )
    for name, options in runs.items():
        braid("train", **job | THREE_STEPS | options | dict(output_dir=tmp_path / name))
    weights = {name: result_of(tmp_path / name)[0] for name in runs}
    assert weights["all"] == weights["portable"] != weights["one"] != weights["fused"]
    assert_same_result(tmp_path / "one", tmp_path / "fused")


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            dict(disable_kernels="cudnn_attention"),
            "this device has no fused 'cudnn_attention'. It has: adamw, attention",
        ),
        (dict(disable_kernels="rope, swigloo"), "no fused 'swigloo'"),
        (dict(disable_kernels="gpu"), "names no kernel"),
        (dict(disable_kernels="rope", kernels="portable"), "no effect with kernels portable"),
    ],
)
def test_a_name_that_would_do_nothing_is_refused(options, cause, job):
    assert cause in refusal("train", **job, **options)
    assert cause in refusal("eval", model=job["model"], data=job["data"], **options)
    assert cause in refusal("plan", model=job["model"], **options)
