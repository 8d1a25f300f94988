"""Pipeline and sequence parallelism beyond the layout sweep: edge cases, stage partitioning and invalid layouts."""

import pytest
from pytest import approx

from tests.support.layouts import THREE_STEPS, assert_same_result, exported, plan_of, request, train_in_process
from tests.support.models import load_model, make_model
from tests.support.oracle import assert_tensors_close, column, first_gradients, metrics, reference_run
from tests.support.programs import braid, json_lines, refusal, write_rows


def test_a_tied_matrix_stays_one_and_counts_once_across_stages(jobs, tmp_path):
    job = jobs["deep_tied"] | dict(output_dir=tmp_path, pipeline_stages=3, sequence_parallel=2, zero=3)
    train_in_process(request(6, job))
    lines, gradients, _ = reference_run(load_model(job["model"]), json_lines(job["data"].read_text()), 1, 11, 1e-3)
    assert metrics(tmp_path)[0]["grad_norm"] == approx(lines[0]["grad_norm"], rel=1e-4)
    assert_tensors_close(first_gradients(tmp_path), gradients, 1e-4)
    assert "lm_head.weight" not in exported(tmp_path)
    model = load_model(tmp_path)
    assert model.lm_head.weight is model.model.embed_tokens.weight


def test_sequence_ranks_may_have_no_labels_no_rows_and_no_heads(job, tmp_path):
    ids = list(range(20, 49))
    rows = [{"input_ids": ids[:length], "labels": [-100] * (length - 1) + [7]} for length in (2, 5, 9, 29)]
    job |= THREE_STEPS | dict(data=write_rows(tmp_path / "rows.jsonl", rows), micro_batch_tokens=1)
    train_in_process(request(1, job), request(7, job | dict(output_dir=tmp_path / "7", sequence_parallel=7)))
    assert_same_result(tmp_path / "7", job["output_dir"])


def test_stages_are_balanced_by_their_cost_on_the_data(job, tmp_path):
    job["model"] = make_model(tmp_path / "model", num_hidden_layers=8, vocab_size=2000)
    ids = list(range(60))

    def blocks_beside_the_head(labels):
        folder = tmp_path / str(labels)
        data = write_rows(
            tmp_path / "rows.jsonl", [{"input_ids": ids, "labels": [-100] * (60 - labels) + ids[-labels:]}]
        )
        train_in_process(request(2, job | dict(data=data, output_dir=folder, pipeline_stages=2, max_steps=1)))
        return sum(unit["stage"] for unit in plan_of(folder)["units"].values()) - 1

    assert (blocks_beside_the_head(1), blocks_beside_the_head(59)) == (4, 2)


def test_a_rank_holds_its_stage_and_its_tokens(job, tmp_path):
    job["model"] = make_model(tmp_path / "model", "llama3", num_hidden_layers=8, intermediate_size=600, head_dim=10)
    job |= dict(data=write_rows(tmp_path / "row.jsonl", [{"input_ids": [1] * 500, "labels": [1] * 500}]), max_steps=1)
    job["max_length"] = 500
    layouts = {"alone": {}, "stages": dict(pipeline_stages=2), "sequence": dict(sequence_parallel=2, zero=0)}
    train_in_process(
        *(
            request(2 if layout else 1, job | layout | dict(output_dir=tmp_path / name))
            for name, layout in layouts.items()
        )
    )
    alone, stages, sequence = (plan_of(tmp_path / name) for name in layouts)
    assert stages["state_bytes"] < 0.55 * alone["state_bytes"]
    assert sequence["activation_bytes"] < 0.6 * alone["activation_bytes"]


def test_the_best_step_is_loaded_into_every_stage(jobs, tmp_path):
    job = jobs["tied"] | dict(learning_rate=0.5, eval_steps=1, load_best_model_at_end=True, pipeline_stages=3)
    train_in_process(request(3, job | dict(output_dir=tmp_path)))
    losses = [line["loss"] for line in metrics(tmp_path, "eval.jsonl")]
    assert min(losses) < losses[-1]
    scored = json_lines(braid("eval", model=tmp_path, data=job["data"], json=True).stdout)[0]
    assert scored["loss"] == approx(min(losses), rel=1e-5)


def test_an_fp16_overflow_is_redone_by_every_stage(job, tmp_path):
    data = write_rows(tmp_path / "short.jsonl", [{"input_ids": [9, n], "labels": [9, n]} for n in range(3)])
    job |= THREE_STEPS | dict(data=data, global_batch_size=1, precision="fp16")
    train_in_process(
        request(1, job), request(4, job | dict(output_dir=tmp_path / "4", pipeline_stages=2, sequence_parallel=2))
    )
    ours, alone = metrics(tmp_path / "4"), metrics(job["output_dir"])
    assert 1 < ours[0]["loss_scale"] < 2**16
    assert column(ours, "grad_norm") == approx(column(alone, "grad_norm"), rel=0.02)


def test_per_device_batch_size_counts_data_parallel_ranks_only(job):
    del job["global_batch_size"]
    options = dict(per_device_train_batch_size=3, pipeline_stages=2, sequence_parallel=2, num_train_epochs=1)
    train_in_process(request(8, job | options))
    assert plan_of(job["output_dir"])["steps"] == 2


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("ranks", "layout", "cause", "nearest"),
    [
        (4, dict(pipeline_stages=3), "must divide the number of ranks, 4", dict(pipeline_stages=2)),
        (1, dict(sequence_parallel=2), "must divide the number of ranks, 1", dict(sequence_parallel=1)),
        (6, dict(pipeline_stages=6), "the model has 4 units", dict(pipeline_stages=3)),
        (2, dict(pipeline_interleave=2), "needs several pipeline_stages", dict(pipeline_interleave=1)),
        (2, dict(pipeline_stages=2, pipeline_interleave=3), "the model has 4 units", dict(pipeline_interleave=2)),
        (
            6,
            dict(pipeline_stages=2, sequence_parallel=2, shard_size=6),
            "in a stage, 3",
            dict(sequence_parallel=1, shard_size=3),
        ),
        (6, dict(pipeline_stages=5), "must divide the number of ranks, 6", dict(pipeline_stages=3)),
        (3, dict(shard_size=2, zero_quantized_weights=True), "the number of ranks, 3", dict(shard_size=3)),
        (2, dict(pipeline_stages=3, zero_quantized_weights=True), "the number of ranks, 2", dict(pipeline_stages=1)),
        (4, dict(zero_hpz_partition_size=3), "the number of shards, 4", dict(zero_hpz_partition_size=2)),
    ],
)
def test_a_layout_that_cannot_work_is_refused_with_one_that_does(ranks, layout, cause, nearest, job):
    said = refusal("train", **job | layout, ranks=ranks)
    flags = " ".join(
        f"--{name.replace('_', '-')} {value}" for name, value in (layout | nearest).items() if value is not True
    )
    assert cause in said and said.endswith(f"The nearest layout that works on these ranks is {flags}\n")
    assert not job["output_dir"].exists()
    train_in_process(request(ranks, job | layout | nearest | dict(max_steps=1)))
