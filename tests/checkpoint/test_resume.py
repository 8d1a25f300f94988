"""Checkpoints, resuming, and ownership of the output folder."""

import json
import resource
import shutil
import signal
import subprocess
import time

import pytest
import xxhash
from safetensors.torch import load_file, save_file

from tests.support.models import edit_json, make_model, uneven_rows
from tests.support.oracle import checkpoint_folder, column, metrics, snapshot
from tests.support.programs import braid, command, refusal, write_rows
from tests.support.saves import children_of, flip_a_bit, result_of


def rewind(folder, step):
    """Makes the folder look as if the run was killed some time after the checkpoint of `step`."""
    edit_json(folder / "run.json", status="running")
    next(folder.glob("*.safetensors")).unlink()
    for checkpoint in (folder / "checkpoints").iterdir():
        if checkpoint.name > checkpoint_folder(folder, step).name:
            shutil.rmtree(checkpoint)
    with (folder / "metrics.jsonl").open("a") as log:
        log.write('{"step": 1, "lo')


def start(job, step):
    """Starts a run and returns its process once it has logged `step` steps."""
    process = subprocess.Popen(["env", "--default-signal", *command("train", **job)], stderr=subprocess.PIPE, text=True)
    log = job["output_dir"] / "metrics.jsonl"
    while not (log.exists() and log.read_text().count("\n") >= step):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    return process


@pytest.fixture
def saving_job(job):
    return job | dict(num_train_epochs=3, lr_scheduler_type="cosine", warmup_steps=2, save_steps=1, save_total_limit=0)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("options", [{}, dict(lora_r=2, lora_dropout=0.1, modules_to_save="norm", val_split=0.1)])
def test_resuming_at_or_after_an_epoch_boundary_is_bitwise_exact(options, saving_job):
    out = saving_job["output_dir"]
    braid("train", **saving_job, **options)
    expected = result_of(out)
    for step in (9, 5, 3):
        rewind(out, step)
        assert f"Resuming after step {step}" in braid("train", **saving_job, **options).stderr
        assert result_of(out) == expected


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    "stop, status", [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 75), (signal.SIGINT, 75), (signal.SIGHUP, 75)]
)
def test_a_stopped_process_ends_where_an_undisturbed_one_does(stop, status, job, tmp_path):
    job |= dict(max_steps=150, save_steps=1 if stop == signal.SIGKILL else 0)
    braid("train", **job | dict(output_dir=tmp_path / "undisturbed", save_steps=0))
    for step in (4, 40):
        process = start(job, step)
        assert json.loads((job["output_dir"] / "run.json").read_text())["pids"] == children_of(process.pid)
        process.send_signal(stop)
        process.communicate(timeout=60)
        assert process.returncode == status
    assert "Resuming after step" in braid("train", **job).stderr
    assert result_of(job["output_dir"]) == result_of(tmp_path / "undisturbed")
    assert not list(job["output_dir"].rglob("*.partial"))


def test_a_named_checkpoint_resumes_into_another_folder(saving_job, tmp_path):
    out = saving_job["output_dir"]
    braid("train", **saving_job)
    again = saving_job | dict(output_dir=tmp_path / "again", resume=checkpoint_folder(out, 4))
    assert "Resuming after step 4" in braid("train", **again).stderr
    assert result_of(tmp_path / "again") == result_of(out)
    rewind(tmp_path / "again", 7)
    assert "Resuming after step 7" in braid("train", **again).stderr
    assert "lora_r was 0 and is now 2" in refusal("train", **again | dict(output_dir=tmp_path / "third", lora_r=2))
    assert "no manifest.json" in refusal("train", **again | dict(output_dir=tmp_path / "third", resume=tmp_path))


def write_manifest(checkpoint, manifest):
    manifest.pop("checksum")
    text = json.dumps(manifest, separators=(",", ":"), ensure_ascii=False)
    # Python and Braid format exponents the same way, as in 1e-08.
    (checkpoint / "manifest.json").write_text(
        json.dumps(manifest | {"checksum": xxhash.xxh3_64_hexdigest(text.encode())})
    )


def test_a_resharded_checkpoint_resumes_bitwise_exactly(saving_job):
    out = saving_job["output_dir"]
    braid("train", **saving_job)
    expected = result_of(out)
    rewind(out, 4)
    checkpoint = checkpoint_folder(out, 4)
    manifest = json.loads((checkpoint / "manifest.json").read_text())
    whole = {name: value.clone() for name, value in load_file(checkpoint / "rank-00000.safetensors").items()}
    files = {f"rank-{rank:05}.safetensors": {} for rank in range(3)}
    for tensor in manifest["tensors"]:
        values = whole[tensor["name"]]
        cuts = [0, 7, len(values) // 2, len(values)]
        tensor["pieces"] = [dict(file=file, begin=cuts[rank], end=cuts[rank + 1]) for rank, file in enumerate(files)]
        for piece in tensor["pieces"]:
            files[piece["file"]][tensor["name"]] = values[piece["begin"] : piece["end"]].clone()
    for file, tensors in files.items():
        save_file(tensors, checkpoint / file)
        manifest["files"][file] = xxhash.xxh3_64_hexdigest((checkpoint / file).read_bytes())
    write_manifest(checkpoint, manifest)
    assert "Resuming after step 4" in braid("train", **saving_job).stderr
    assert result_of(out) == expected


@pytest.mark.sampled(2)
@pytest.mark.parametrize("file", ["rank-00000.safetensors", "manifest.json"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_it_used(file, saving_job):
    out = saving_job["output_dir"]
    braid("train", **saving_job)
    expected = result_of(out)

    rewind(out, 5)
    flip_a_bit(checkpoint_folder(out, 5) / file)
    messages = braid("train", **saving_job).stderr
    assert "step-000005 is damaged" in messages and "Resuming after step 4" in messages
    assert result_of(out) == expected
    rewind(out, 1)
    flip_a_bit(checkpoint_folder(out, 1) / file)
    assert "every checkpoint" in refusal("train", **saving_job)


def test_a_later_releases_checkpoint_is_refused_and_kept(saving_job):
    out = saving_job["output_dir"]
    braid("train", **saving_job)
    rewind(out, 5)
    checkpoint = checkpoint_folder(out, 5)
    write_manifest(checkpoint, json.loads((checkpoint / "manifest.json").read_text()) | {"version": 2})
    before = snapshot(out)
    assert "later release" in refusal("train", **saving_job)
    assert snapshot(out) == before


def test_a_failed_save_leaves_the_last_checkpoint_whole(saving_job):
    out = saving_job["output_dir"]
    braid("train", **saving_job)
    expected = result_of(out)
    rewind(out, 3)
    before = snapshot(checkpoint_folder(out, 3))
    failed = subprocess.run(
        command("train", **saving_job | dict(save_total_limit=1)),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert failed.returncode == 1 and "cannot be written" in failed.stderr
    assert snapshot(out / "checkpoints") == before
    braid("train", **saving_job)
    assert result_of(out) == expected


@pytest.mark.parametrize(
    "options, kept",
    [(dict(save_steps=2), [8, 9]), (dict(save_steps="epoch", save_total_limit=0), [3, 6, 9]), (dict(save_steps=0), [])],
)
def test_which_checkpoints_are_kept(options, kept, job):
    braid("train", **job, **options)
    assert sorted(job["output_dir"].glob("checkpoints/*")) == [
        checkpoint_folder(job["output_dir"], step) for step in kept
    ]


def test_a_finished_run_says_so_and_any_other_is_refused_untouched(job, tmp_path):
    out = job["output_dir"]
    job["data"] = write_rows(tmp_path / "rows.jsonl", uneven_rows(5))
    job["model"] = make_model(tmp_path / "model")
    braid("train", **job)
    before = snapshot(out)
    assert (
        "already finished" in braid("train", **job, micro_batch_tokens=7, threads=1, overwrite_output_dir=True).stderr
    )
    assert "already finished" in braid("train", **job | dict(data="rows.jsonl", model="./model/"), cwd=tmp_path).stderr
    assert "learning_rate was 0.001 and is now 0.5" in refusal("train", **job | dict(learning_rate=0.5))
    assert "resume is never" in refusal("train", **job, resume="never")
    # A job that cannot start must not destroy the existing run, even when told to overwrite it.
    assert "nowhere" in refusal("train", **job | dict(data="nowhere.jsonl"), overwrite_output_dir=True)
    assert "cuda" in refusal("train", **job, seed=1, device="cuda:99", overwrite_output_dir=True)
    write_rows(job["data"], uneven_rows(5, seed=1))
    assert "rows have changed" in refusal("train", **job)
    make_model(job["model"], initializer_range=0.1)
    assert "weights have changed" in refusal("train", **job)
    assert snapshot(out) == before


def test_a_change_to_the_data_or_the_model_is_named(job, chat_model, tmp_path):
    model = shutil.copytree(chat_model, tmp_path / "model")
    texts = [write_rows(tmp_path / f"{name}.jsonl", [{"text": f"{name} and {name}"}] * 3) for name in ("one", "two")]
    job |= dict(model=model, data=texts, max_runtime=0.001)
    braid("train", **job, status=75)

    def refusal_after(path, change):
        before = path.read_bytes()
        path.write_bytes(change(before))
        said = refusal("train", **job)
        path.write_bytes(before)
        return said.split("holds another run:\n")[1].splitlines()[:-1]

    for path, change, words in [
        (texts[1], lambda text: text.replace(b"two", b"six", 1), f"those of {texts[1]} differ"),
        (texts[0], lambda text: text * 2, f"{texts[0]} gave 3 and now gives 6"),
        (
            model / "config.json",
            lambda text: text.replace(b"1e-06", b"0.001"),
            "rms_norm_eps was 1e-06 and is now 0.001",
        ),
        (
            model / "model.safetensors",
            lambda data: data[:1_000_000] + b"abcd" + data[1_000_004:],
            "in model.safetensors",
        ),
        (
            model / "tokenizer_config.json",
            lambda text: text.replace(b'"eos_token": "<|im_end|>"', b'"eos_token": "<repo_name>"'),
            "tokenizer_config.json differs",
        ),
    ]:
        (line,) = refusal_after(path, change)
        assert words in line
    assert "Resuming after step 1" in braid("train", **job, status=75).stderr


def test_overwriting_replaces_a_model_with_an_adapter_and_keeps_the_users_files(job):
    out = job["output_dir"]
    braid("train", **job)
    (out / "notes.txt").write_text("mine")
    braid("train", **job, lora_r=2, max_steps=1, overwrite_output_dir=True)
    assert (out / "adapter_config.json").exists() and (out / "notes.txt").read_text() == "mine"
    assert not (out / "model.safetensors").exists() and not (out / "config.json").exists()
    assert column(metrics(out), "step") == [1]
    assert [path.name for path in (out / "checkpoints").iterdir()] == ["step-000001"]


def test_a_folder_with_someone_elses_model_is_refused_untouched(job):
    out = shutil.copytree(job["model"], job["output_dir"])
    before = snapshot(out)
    assert "already holds config.json" in refusal("train", **job)
    assert "is the model being read" in refusal("train", **job | dict(model=out), overwrite_output_dir=True)
    assert "is a file" in refusal("train", **job | dict(output_dir=out / "config.json"))
    assert snapshot(out) == before


def test_two_runs_cannot_share_a_folder(job):
    job |= dict(max_steps=1_000_000, threads=1)
    process = start(job, 1)
    try:
        assert "another run is writing" in refusal("train", **job)
    finally:
        process.kill()
        process.communicate()


def test_a_run_that_lost_its_record_or_its_result_is_finished_from_its_checkpoint(job):
    out = job["output_dir"]
    braid("train", **job)
    expected = result_of(out)
    for lost in ("run.json", "model.safetensors"):
        (out / lost).unlink()
        assert "Resuming after step 9" in braid("train", **job, overwrite_output_dir=True).stderr
        assert result_of(out) == expected
    assert "save_dtype has changed, too late" in braid("train", **job, save_dtype="bf16", warmup_steps=0).stderr


def test_overwriting_never_takes_the_runs_own_inputs_or_others_checkpoints(job):
    out = job["output_dir"]
    base = shutil.copytree(job["model"], out / "checkpoints" / "theirs-500")
    shutil.copy(job["data"], out / "eval.jsonl")
    before = snapshot(out)
    job |= dict(model=base, overwrite_output_dir=True, max_steps=1)
    assert "would replace it" in refusal("train", **job, eval_data=out / "eval.jsonl")
    assert snapshot(out) == before
    braid("train", **job)
    braid("train", **job, seed=1)
    assert snapshot(base).items() <= before.items() and (base / "model.safetensors").exists()


def test_a_killed_rewind_is_not_mistaken_for_the_earlier_finished_run(job):
    out = job["output_dir"]
    job |= dict(max_steps=200, save_steps=100)
    braid("train", **job)
    expected = result_of(out)
    job |= dict(resume=checkpoint_folder(out, 100))
    assert "step-000200" in refusal("train", **job)
    shutil.rmtree(checkpoint_folder(out, 200))
    (out / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in metrics(out)[:100]))
    process = start(job, 101)
    process.kill()
    process.communicate()
    braid("train", **job)
    assert result_of(out) == expected
