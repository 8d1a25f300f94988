"""Flags and YAML files: each option takes effect, or is refused with the reason."""

import json

import pytest

from tests.support.programs import ROOT, braid, refusal


def record(job):
    return json.loads((job["output_dir"] / "run.json").read_text())


def test_flags_beat_the_file_and_each_value_is_shown_with_its_source(job, tmp_path):
    config = tmp_path / "job.yaml"
    config.write_bytes(
        b"\xef\xbb\xbf# A comment\r\nmax_steps: 1e0\r\nmax-length: 50\r\nweight_decay:\r\n"
        b"seed: 1\r\nshuffle: False\r\n\r\n"
        b"lora_r: '2'\r\nlora_target_modules: [q_proj, v_proj]\r\n"
        b"model_overrides: {rms_norm_eps: 1e-3, mlp_bias: False}\r\n"
        b"micro_batch_tokens: auto\r\nlr_scheduler_type: Cosine\r\n"
    )
    shown = braid("train", config, "--seed=7", "--max_grad_norm", "0.5", "--use-rslora", **job).stderr
    expected = dict(
        max_steps=1, max_length=50, weight_decay=0, seed=7, shuffle=False, lora_r=2, lora_alpha=4, use_rslora=True
    )
    expected |= dict(
        lora_target_modules=["q_proj", "v_proj"], model_overrides={"rms_norm_eps": 1e-3, "mlp_bias": False}
    )
    expected |= dict(max_grad_norm=0.5, lr_scheduler_type="cosine", micro_batch_tokens=None)
    assert {name: record(job)["options"][name] for name in expected} == expected
    assert (
        f"max_length = 50 ({config}:3)" in shown
        and "seed = 7 (--seed)" in shown
        and "lora_alpha = 4.0 (default)" in shown
    )
    assert record(job)["sources"]["seed"] == "--seed" and record(job)["pids"] == []


def test_the_config_may_come_last_and_its_paths_may_start_at_home(job, tmp_path):
    (tmp_path / "job.yaml").write_text("output_dir: ~/out\nmax_steps: 1\n")
    braid("train", "--model", job["model"], "--data", job["data"], tmp_path / "job.yaml", env={"HOME": tmp_path})
    assert record(job)["status"] == "finished"


@pytest.mark.parametrize(
    "text, seconds", [("90", 90), ("45m", 2700), ("1.5 H", 5400), ("2d", 172800), ("1:02:03", 3723), ("auto", None)]
)
def test_a_time_has_a_unit_or_reads_as_a_clock(text, seconds, job):
    assert json.loads(braid("plan", **job, max_runtime=text, json=True).stdout)["options"]["max_runtime"] == seconds


def test_lists_take_several_words_and_repeat(job, data):
    braid(
        "train",
        "--lora-target-modules",
        "q_proj",
        "k_proj",
        "--lora-target-modules=up_proj",
        "--data",
        data,
        **job,
        lora_r=1,
        max_steps=1,
    )
    assert record(job)["options"]["lora_target_modules"] == ["k_proj", "q_proj", "up_proj"]
    assert len(record(job)["options"]["data"]) == 2


@pytest.mark.parametrize(
    "words, message",
    [
        (["--learning-rat", "1"], "the nearest is learning_rate (--learning-rate)"),
        (["--max_lenght=5"], "the nearest is max_length"),
        (["--epochs", "2"], "the nearest is num_train_epochs"),
        (["--temperature", "1"], "temperature has no effect under task sft"),
        (["--max-steps", "1.5"], "max_steps must be a whole number, not '1.5'"),
        (["--max-steps"], "--max-steps"),
        (["--learning-rate", "-1"], "learning_rate must be at least 0"),
        (["--learning-rate", "nan"], "learning_rate must be a number"),
        (["--learning-rate", "0,1"], "learning_rate must be a number"),
        (["--adam-beta1", "1"], "adam_beta1 must be below 1"),
        (["--max-runtime", "10:30"], "max_runtime must be a time, such as"),
        (["--max-runtime", "0"], "max_runtime must be greater than zero"),
        (["--step-timeout", "9" * 100_000], "step_timeout must be a time"),
        (["--shuffle", "maybe"], "shuffle must be true or false"),
        (["--precision", "int8"], "precision must be auto or fp32"),
        (["--model-overrides", "[1]"], "must be a JSON object"),
        (["--device", "warp"], "cannot use 'warp'"),
        (["--device", "meta"], "meta holds no data"),
        (["--gradient-accumulation-steps", "3", "--per-device-train-batch-size", "2"], "global_batch_size is 4, but"),
        (["--warmup-steps", "3", "--warmup-ratio", "0.1"], "warmup_steps and warmup_ratio"),
        (["--warmup-steps", "3", "--lr-scheduler-type", "constant"], "use constant_with_warmup"),
        (["--eval-steps", "3"], "eval_steps has no effect without"),
        (["--load-best-model-at-end"], "needs eval_data or val_split"),
        (["--val-split", "0.99"], "leaves none"),
        (["--lora-alpha", "3"], "lora_alpha has no effect without lora_r"),
        (["--lora-r", "2", "--lora-target-modules", "q_proj", "v_prj"], "the nearest is v_proj"),
        (["--lora-r", "2", "--modules-to-save", "embed_token"], "the nearest is embed_tokens"),
        (["--lora-r", "2", "--lora-target-modules", "lm_head"], "would untie"),
        (["--lora-r", "2", "--lora-target-modules", "embed_tokens"], "modules_to_save trains it"),
    ],
)
def test_a_bad_flag_is_refused_before_any_model_file_is_written(words, message, job):
    assert message in refusal("train", *[f"--{name}={value}" for name, value in job.items()], *words)
    assert not job["output_dir"].exists()


@pytest.mark.parametrize(
    "text, message",
    [
        ("seed: 1\nlerning_rate: 1\n", "job.yaml:2: lerning_rate: no such option; the nearest is learning_rate"),
        ("seed: 1\n\nseed: 2\n", "job.yaml:3: seed is set twice"),
        ("seed: [1, 2]\n", "job.yaml:1: seed takes one value"),
        ("max_steps: many\n", "job.yaml:1: max_steps must be a whole number"),
        ("seed: 1\ndata: [a\n", "not valid YAML"),
        ("- seed\n", "job.yaml:1: expected"),
        ("seed: 1\n---\nseed: 2\n", "a second YAML document"),
        ("model_overrides: &loop {a: *loop}\n", "too large"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(text, message, job, tmp_path):
    (tmp_path / "job.yaml").write_text(text)
    assert message in refusal("train", tmp_path / "job.yaml", **job)


def test_missing_things_are_named():
    assert "model is required" in refusal("train")
    assert "the nearest is train" in refusal("trian")
    assert "nowhere.yaml" in refusal("train", "nowhere.yaml")


def test_help_and_the_reference_page_come_from_the_table():
    assert "--micro-batch-tokens" in braid("train", "--help").stdout
    assert "--learning-rate" not in braid("generate", "--help").stdout
    assert braid("options").stdout == (ROOT / "docs" / "options.md").read_text(), "run: braid options > docs/options.md"


def test_a_limit_that_is_itself_allowed_is_named_as_such(tiny_model):
    assert "top_p must be at most 1" in refusal("generate", model=tiny_model, prompt="a", temperature=1, top_p=90)
