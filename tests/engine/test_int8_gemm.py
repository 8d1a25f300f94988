"""int8_gemm rounds the products with frozen matrices, and nothing else."""

import pytest
from pytest import approx

from tests.support.layouts import THREE_STEPS, request, train_in_process
from tests.support.models import GPU_SIZES, make_adapter, make_model, uneven_rows
from tests.support.oracle import distance, first_gradients, metrics
from tests.support.programs import braid, refusal, write_rows


@pytest.fixture
def job(tmp_path):
    make_adapter(tmp_path / "adapter", make_model(tmp_path / "model", "qwen3", **GPU_SIZES), r=8)
    data = write_rows(tmp_path / "rows.jsonl", uneven_rows(8))
    return THREE_STEPS | dict(model=tmp_path / "adapter", data=data, max_steps=1, precision="fp32")


@pytest.mark.gpu_too
@pytest.mark.parametrize("more", [{}, dict(quantize="nf4"), dict(precision="bf16")], ids=["plain", "nf4", "bf16"])
def test_the_result_is_rounded_and_no_more(more, job, tmp_path):
    modes = ("false", "backward", "true")
    train_in_process(*(request(1, job | more | dict(int8_gemm=mode, output_dir=tmp_path / mode)) for mode in modes))
    exact, backward, both = (metrics(tmp_path / mode)[0]["loss"] for mode in modes)
    assert backward == exact and both != exact and both == approx(exact, rel=2e-3)
    expected = first_gradients(tmp_path / "false")
    for mode, bound in [("backward", 0.05), ("true", 0.12)]:
        found = first_gradients(tmp_path / mode)
        assert 0.005 < max(distance(found[name], expected[name]) for name in expected) < bound


def test_another_layout_differs_by_less_than_the_rounding_does(job, tmp_path):
    """A value that the layout moves in its last bit may round to the next code, and later products spread that."""
    job |= dict(int8_gemm="backward", data=write_rows(tmp_path / "unshared.jsonl", uneven_rows(4)))
    train_in_process(
        request(1, job | dict(output_dir=tmp_path / "one", micro_batch_tokens=2000)),
        request(4, job | dict(output_dir=tmp_path / "four", zero=3, sequence_parallel=2, micro_batch_tokens=1)),
        request(1, job | dict(output_dir=tmp_path / "exact", int8_gemm=False)),
    )
    one, four, exact = (first_gradients(tmp_path / name) for name in ("one", "four", "exact"))
    moved, rounded = (max(distance(other[name], one[name]) for name in one) for other in (four, exact))
    assert moved < rounded


def test_the_heads_backward_product_is_exact(tmp_path):
    """The last down_proj's adapter gets its gradient through the head alone."""
    make_adapter(tmp_path / "adapter", make_model(tmp_path / "model", "qwen3", num_hidden_layers=2))
    job = THREE_STEPS | dict(model=tmp_path / "adapter", data=write_rows(tmp_path / "rows.jsonl", uneven_rows(4)))
    job |= dict(max_steps=1, precision="fp32")
    modes = ("false", "backward")
    train_in_process(*(request(1, job | dict(int8_gemm=mode, output_dir=tmp_path / mode)) for mode in modes))
    exact, rounded = (first_gradients(tmp_path / mode) for mode in modes)
    errors = [distance(rounded[name], exact[name]) for name in exact if "1.mlp.down_proj" in name]
    assert len(errors) == 2 and max(errors) < 1e-6


def test_it_is_read_from_yaml_and_refused_where_it_would_do_nothing(job, tmp_path):
    job |= dict(output_dir=tmp_path / "out")
    (tmp_path / "job.yaml").write_text("int8_gemm: yes\n")
    assert "int8_gemm is lossy: products with" in braid("train", tmp_path / "job.yaml", **job).stderr
    bare = braid("train", "--int8-gemm", **job | dict(output_dir=tmp_path / "bare"))
    assert "int8_gemm is lossy: products with" in bare.stderr
    job |= dict(int8_gemm="true", output_dir=tmp_path / "refused")
    assert "full fine-tuning has none" in refusal("train", **job | dict(model=tmp_path / "model"))
    assert "needs kernels auto" in refusal("train", **job, kernels="portable")
    assert "disable_kernels turns it off" in refusal("train", **job, disable_kernels="int8_gemm")
    assert "set one" in refusal("train", **job, fp8_gemm=True)
    assert "false or backward or true" in refusal("train", **job | dict(int8_gemm="forward"))
