"""What happens when a kernel is turned off, refuses a shape, gives a wrong result or crashes."""

import json

import pytest

from tests.support.programs import BUILD, braid, write_rows
from tools.gpu_check.parts import Setting, one_step
from tools.gpu_check.steps import Step, run_step

pytestmark = pytest.mark.filterwarnings("ignore:.*(FAILED ITS CHECK|CANNOT BE REPLAYED)")

ATTENTION = dict(cudnn="cudnn backward", flash="flash_bwd", efficient="fmha_cutlassB")


def attention_in(log):
    return {name for name, kernel in ATTENTION.items() if any(kernel in line for line in log.of_kind("launch"))}


def test_each_disabled_kernel_falls_back_to_the_next_and_never_runs(job, card, tmp_path):
    for off, expected in [("gpu cudnn_attention", {"flash"}), ("cudnn_attention,flash_attention", {"efficient"})]:
        card.run("train", **job | dict(output_dir=tmp_path / off), disable_kernels=[off, "swiglu"])
        assert attention_in(card.worker.steps()[-1]) == expected
        assert not [line for log in card.logs for line in log.lines if "cudnn" in line or "glu" in line]


def test_every_name_that_doctor_prints_can_be_disabled(job, card):
    found = json.loads(card.run("doctor", json=True).stdout)
    verdicts = {name: verdict["works"] for name, verdict in found["kernels"].items() if name.startswith("gpu")}
    assert all(verdicts.values()) and len(verdicts) > 15
    card.run("train", **job, disable_kernels=[name for name in verdicts if name != "gpu portable ops"])
    assert not [name for name in card.worker.of_kind("launch") if "braid" in name or "cudnn" in name]


@pytest.mark.parametrize("refused", ["refused_forward", "refused_backward"])
def test_a_shape_that_cudnn_refuses_goes_to_flash_attention(refused, job, card):
    write_rows(job["data"], [dict(input_ids=[3 + n % 2] * length) for n, length in enumerate([1500, 1000, 900])])
    said = card.run("train", **job | dict(micro_batch_tokens=1, global_batch_size=3), card={refused: 2048}).stderr
    assert said.count("cuDNN refuses") == said.count("go to flash attention") == 1
    step = card.worker.steps()[-1]
    assert attention_in(step) == {"cudnn", "flash"} and not step.of_kind("compile")


def test_cudnn_that_refuses_its_check_is_replaced(job, card):
    said = braid("train", **job, env=card.variables(refused_backward=1)).stderr
    assert "THE FUSED cudnn_attention FAILED ITS CHECK" in said and attention_in(card.worker.steps()[-1]) == {"flash"}


def test_planning_compiles_nothing_beyond_the_start_up_check(job, card):
    compiled = []
    for length in (2, 8000):
        write_rows(job["data"], [dict(input_ids=[3] * length)])
        card.run("plan", **job | dict(micro_batch_tokens=None), max_length=8192, card=dict(refused_forward=2048))
        compiled.append(card.logs[0].of_kind("compile"))
    assert compiled[0] == compiled[1] != []


def test_kernels_that_give_wrong_results_are_replaced(job, card):
    said = braid("train", **job, env=card.variables(compare=1)).stderr
    assert "THE FUSED rms_norm FAILED ITS CHECK on cuda:0, and a slower kernel replaces it: it differs" in said
    assert not [name for name in card.worker.steps()[-1].of_kind("launch") if "braid" in name or "cudnn" in name]


@pytest.mark.parametrize(("kernel", "name"), [("cudnn backward", "cudnn_attention"), ("glu", "swiglu")])
def test_a_kernel_that_crashes_in_its_check_is_replaced_by_a_restart(kernel, name, job, card):
    said = braid("train", **job, env=card.variables(crash=kernel)).stderr
    assert f"THE FUSED {name} FAILED ITS CHECK on cuda:0: it crashed" in said and "restart 1 of" in said
    (record,) = card.home.glob("crashed-kernels/*")
    assert f"delete {record}" in said and "Wrote the model" in said
    record.unlink()
    card.run("plan", **job)


def test_doctor_names_a_kernel_that_crashes_and_then_skips_it(card):
    first, second = (
        json.loads(braid("doctor", json=True, env=card.variables(crash="cudnn backward")).stdout)["kernels"]
        for _ in range(2)
    )
    assert not first["gpu cudnn_attention"]["works"] and not first["gpu kernels after that"]["works"]
    assert [name for name in second if name.startswith("gpu") and not second[name]["works"]] == ["gpu cudnn_attention"]


def test_gpu_check_counts_a_replaced_kernel_as_a_failure(card, tmp_path):
    setting = Setting(BUILD, "cuda", tmp_path, tmp_path)
    for settings, passes in [({}, True), (dict(refused_backward=1), False)]:
        variables = {name: str(value) for name, value in card.variables(**settings).items()}
        result = run_step(Step("step", one_step(setting, "0.6b"), 120, variables), 120, tmp_path / "check.log")
        assert result["passed"] == passes and (passes or "cudnn_attention FAILED ITS CHECK" in result["failure"])
