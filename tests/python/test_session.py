"""The Python Session, against `braid train` and against autograd."""

import json
import math
import os
import signal
import subprocess
import sys
import threading

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file, save_file
from transformers import PreTrainedTokenizerFast

import braid
from tests.support import programs
from tests.support.callers import child_pids, start_python
from tests.support.models import load_model, make_model, make_text_model
from tests.support.oracle import assert_tensors_close, column, label_count, metrics, snapshot
from tests.support.processes import free_port, is_alive, running, wait_until

CHATS = programs.json_lines((programs.ROOT / "examples" / "captain.jsonl").read_text())[:4]
ZERO_3_PIPELINE = dict(ranks=4, zero=3, pipeline_stages=2, threads=1)


def weights_in(folder):
    return load_file(next(folder.glob("*.safetensors")))


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    return make_text_model(tmp_path_factory.mktemp("text"))


@pytest.fixture(scope="module")
def session(tiny_model):
    """Tests that share this must leave its weights as they are."""
    with braid.Session(model=tiny_model) as shared:
        yield shared


def train_in_calls(session, batch, call_size, **options):
    """One step on the batch's mean loss."""
    weight = 1 / session.count_labels(batch)
    calls = [batch[start : start + call_size] for start in range(0, len(batch), call_size)]
    loss = sum(session.forward_backward(rows, weight, **options).loss for rows in calls)
    step = session.optim_step()
    return dict(loss=loss + step.router_loss, grad_norm=step.grad_norm)


@pytest.mark.parametrize(
    ("layout", "tuning", "call_size"),
    [
        ({}, {}, 4),
        ({}, dict(lora_r=4), 1),
        (ZERO_3_PIPELINE, {}, 3),
        pytest.param(ZERO_3_PIPELINE, dict(lora_r=4), 1, marks=pytest.mark.slow),
        pytest.param(dict(ranks=2, sequence_parallel=2), {}, 2, marks=pytest.mark.slow),
        pytest.param(
            dict(offload_optimizer="disk", offload_params="disk", recompute=True), {}, 2, marks=pytest.mark.slow
        ),
    ],
    ids=str,
)
def test_a_loop_gives_the_losses_and_weights_of_braid_train(job, rows, tmp_path, layout, tuning, call_size):
    shared = dict(weight_decay=0.1, max_grad_norm=0.25) | tuning
    programs.braid("train", **job, **shared, max_steps=3, shuffle=False, lr_scheduler_type="constant")
    expected = metrics(job["output_dir"])
    assert expected[0]["grad_norm"] > 0.25, "clipping must be active"

    with braid.Session(model=job["model"], learning_rate=1e-3, **shared, **layout) as session:
        assert {name: session.plan[name] for name in layout} == layout
        steps = [train_in_calls(session, rows[start : start + 4], call_size) for start in (0, 4, 8)]
        session.save(tmp_path / "saved")
    for name in ("loss", "grad_norm"):
        assert column(steps, name) == approx(column(expected, name), rel=1e-5)
    assert_tensors_close(weights_in(tmp_path / "saved"), weights_in(job["output_dir"]), 1e-4)


def test_an_moe_step_of_several_calls_has_the_routers_losses_of_braid_train(job, rows, tmp_path):
    job |= dict(model=make_model(tmp_path / "moe", "qwen3_moe"), router_aux_loss_coef=0.1)
    programs.braid("train", **job, max_steps=1, shuffle=False)
    with braid.Session(model=job["model"], router_aux_loss_coef=0.1, learning_rate=1e-3) as session:
        step = train_in_calls(session, rows[:4], 3, step_tokens=sum(len(row["input_ids"]) for row in rows[:4]))
        assert step == approx({name: metrics(job["output_dir"])[0][name] for name in step}, rel=1e-5)
        with pytest.raises(braid.InputError, match="step_tokens"):
            train_in_calls(session, rows[:4], 3)


def test_dropout_does_not_depend_on_how_a_step_is_split(tiny_model, rows, tmp_path):
    with braid.Session(model=tiny_model, lora_r=4, lora_dropout=0.5, learning_rate=1e-2) as session:
        train_in_calls(session, rows[:4], 4)
        session.save(tmp_path)
        without_dropout = session.forward(rows[:4], 1 / label_count(rows[:4])).loss
        whole = train_in_calls(session, rows[:4], 4)
        session.load(tmp_path)
        assert train_in_calls(session, rows[:4], 1) == approx(whole, rel=1e-5)
    assert whole["loss"] != approx(without_dropout, rel=1e-4)


def label_log_probs(model, row):
    ids, labels = torch.tensor(row["input_ids"]), torch.tensor(row["labels"][1:])
    return model(input_ids=ids[None]).logits[0, :-1].log_softmax(-1)[labels != -100, labels[labels != -100]]


def coupled_loss(log_probs):
    """No token's gradient is known without the other rows."""
    means = torch.stack([row.mean() for row in log_probs])
    return -torch.nn.functional.logsigmoid(means[::2] - means[1::2]).sum() + torch.cat(log_probs).exp().std()


@pytest.mark.parametrize("layout", [{}, pytest.param(ZERO_3_PIPELINE, marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("per_token", [False, True])
def test_a_custom_loss_has_autograds_gradients(tiny_model, rows, tmp_path, layout, per_token):
    batch, model = rows[2:8], load_model(tiny_model)
    expected = [label_log_probs(model, row) for row in batch]
    coupled_loss(expected).backward()

    # With so large an epsilon, AdamW's first update is the gradient, to one part in a million.
    options = dict(adam_epsilon=1e6, max_grad_norm=0, learning_rate=1e6)
    with braid.Session(model=tiny_model, **options, **layout) as session:
        log_probs = [torch.tensor(row, requires_grad=True) for row in session.forward(batch).log_probs]
        torch.testing.assert_close(log_probs, expected, rtol=1e-5, atol=1e-5)
        coupled_loss(log_probs).backward()
        weights = [-row.grad for row in log_probs]
        if per_token:
            padded = [
                torch.cat([torch.full([len(r["labels"]) - len(w)], 7), w]) for r, w in zip(batch, weights, strict=True)
            ]
            result = session.forward_backward([r | dict(weights=w) for r, w in zip(batch, padded, strict=True)])
        else:
            result = session.forward_backward(batch, weights)
        assert result.loss == approx(-(torch.cat(weights) @ torch.cat(log_probs)).item(), rel=1e-5, abs=1e-5)
        session.optim_step()
        session.save(tmp_path)
    before, after = weights_in(tiny_model), weights_in(tmp_path)
    gradients = {name: value.grad for name, value in model.named_parameters()}
    assert_tensors_close({name: before[name] - after[name] for name in before}, gradients, 1e-4)


@pytest.mark.parametrize("layout", [{}, pytest.param(ZERO_3_PIPELINE, marks=pytest.mark.slow)], ids=str)
def test_samples_come_from_the_live_weights_in_the_format_that_was_trained(text_model, tmp_path, layout):
    question = CHATS[0]["messages"][:1]
    with braid.Session(model=text_model, system_prompt="Be brief.", learning_rate=1e-2, **layout) as session:
        (before,) = session.sample([question], max_tokens=8)
        train_in_calls(session, CHATS, 2)
        prompts = [question, question[0]["content"], CHATS[0], before.prompt_tokens]
        sample, *same = session.sample(prompts, max_tokens=8)
        assert [other.tokens for other in same] == [sample.tokens] * 3 != [before.tokens] * 3
        drawn = session.sample([question] * 4, max_tokens=8, temperature=0.7, top_k=20)
        assert len({other.text for other in drawn}) == 4
        for one, scored in zip(drawn, session.forward([one.row for one in drawn]).log_probs, strict=True):
            assert one.log_probs == approx(scored, abs=1e-4)
        session.save(tmp_path)

    tokenizer = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    assert "Be brief." in tokenizer.decode(prompt[0]) and prompt[0].tolist() == sample.prompt_tokens
    generated = load_model(tmp_path).generate(prompt, max_new_tokens=8, do_sample=False)[0, prompt.shape[1] :]
    assert sample.tokens == generated.tolist()


def test_lora_on_a_base_with_an_untrained_end_of_turn_token_is_that_of_braid_train(job, tmp_path):
    base = make_text_model(tmp_path / "base")
    end = PreTrainedTokenizerFast.from_pretrained(base).convert_tokens_to_ids("<|im_end|>")
    weights = weights_in(base)
    weights["model.embed_tokens.weight"][end] = 0
    save_file(weights, base / "model.safetensors")
    braid.train(**job | dict(model=base, data=CHATS), lora_r=4, max_steps=1)
    with braid.Session(model=base, lora_r=4, learning_rate=1e-3) as session:
        train_in_calls(session, CHATS, 4)
        session.save(tmp_path / "saved")
    assert json.loads((tmp_path / "saved" / "adapter_config.json").read_text())["trainable_token_indices"] == [end]
    assert_tensors_close(weights_in(tmp_path / "saved"), weights_in(job["output_dir"]), 1e-4)


def test_rows_are_tokenized_as_braid_data_shows_them(text_model, tmp_path):
    rows = [{"ticket": "It broke.", "team": "repairs"}, {"text": "word " * 40}, CHATS[0]]
    options = dict(model=text_model, columns={"ticket": "question", "team": "answer"}, max_length=64)
    shown = programs.braid("data", data=programs.write_rows(tmp_path / "rows.jsonl", rows), json=True, **options)
    with braid.Session(**options) as session:
        tokenized, scored = session.tokenize(rows), session.forward(rows)
    sequences = [sequence for row in tokenized for sequence in row]
    expected = programs.json_lines(shown.stdout)
    assert column(sequences, "input_ids") == column(expected, "input_ids") and len(tokenized[1]) > 1
    assert [labels[1:] for labels in column(sequences, "labels")] == [row["labels"][1:] for row in expected]
    assert list(map(len, scored.log_probs)) == list(map(label_count, tokenized))


def test_rows_that_are_cut_or_left_out_are_warned_of(tiny_model, capsys):
    rows = [dict(input_ids=[1] * 9, labels=[-100] * 8 + [1]), dict(input_ids=[1] * 9)]
    with braid.Session(model=tiny_model, max_length=8, quiet=True) as session:
        assert list(map(len, session.forward(rows).log_probs)) == [0, 7]
        assert session.forward_backward(rows[:1]).loss == 0
        with pytest.raises(braid.InputError, match="max_length or attention_mask removes some"):
            session.forward([rows[1] | dict(weights=[1] * 9)])
    assert [line.split(",")[0] for line in capsys.readouterr().err.splitlines()] == [
        "warning: rows[0] is left out",
        "warning: rows[1] is truncated to max_length",
    ]


def test_a_save_continues_on_another_layout_and_a_failed_one_loses_nothing(tiny_model, rows, tmp_path):
    options = dict(model=tiny_model, lora_r=4, learning_rate=1e-2)
    (tmp_path / "file").touch()
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked" / "session").touch()
    with braid.Session(**options, ranks=2, zero=3) as session:
        train_in_calls(session, rows[:4], 4)
        for folder in (tmp_path / "file", tmp_path / "blocked", tiny_model):
            with pytest.raises((braid.InputError, braid.RunError), match=folder.name):
                session.save(folder)
        with pytest.raises(braid.InputError, match="not a folder that a Session has saved to"):
            session.load(tmp_path / "nowhere")
        session.save(tmp_path / "saved")
        expected = [train_in_calls(session, rows[4:8], 4) for _ in range(2)]
    for opened in (options, dict(model=tmp_path / "saved", learning_rate=1e-2)):
        with braid.Session(**opened) as session:
            assert session.load(tmp_path / "saved") == 1
            for step in expected:
                assert train_in_calls(session, rows[4:8], 4) == approx(step, rel=1e-4)
    with braid.Session(**options, lora_alpha=1) as session, pytest.raises(braid.InputError, match="lora_alpha"):
        session.load(tmp_path / "saved")


def test_a_save_replaces_only_an_earlier_save(session, tmp_path):
    other = make_model(tmp_path / "other", "qwen3")
    braid.export(model=other, output_dir=tmp_path / "exported")
    before = snapshot(tmp_path)
    for name, message in dict(other="no record of writing", exported="no session saved").items():
        with pytest.raises(braid.InputError, match=message):
            session.save(tmp_path / name)
    assert snapshot(tmp_path) == before
    for _ in range(2):
        session.save(tmp_path / "saved")
    assert session.load(tmp_path / "saved") == 0


ROW = dict(input_ids=[1, 2, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.forward([ROW, dict(input_ids=[1, 999])]), r"rows\[1\]: field input_ids: token 999 is outside"),
        (lambda s: s.forward(ROW), "rows is a dict of input_ids"),
        (lambda s: s.forward(["text"]), r"rows\[0\] must be a dict"),
        (lambda s: s.forward([dict(text=b"bytes")]), r"rows\[0\]: column text: a value of type bytes"),
        (lambda s: s.forward([dict(text="\ud800")]), r"rows\[0\]: column text: .*surrogate"),
        (lambda s: s.forward_backward([ROW], [[1] * 4]), "it has 4 numbers, and the row has 2 labels and 3 tokens"),
        (lambda s: s.forward_backward([ROW], [1, 2]), "weights has 2 items for 1 rows"),
        (lambda s: s.forward_backward([ROW], math.nan), r"rows\[0\]: column weights: Out of range"),
        (lambda s: s.forward_backward([ROW], [["a", "b"]]), "each must be a finite number"),
        (lambda s: s.forward_backward([ROW], [None]), "weights holds None"),
        (lambda s: s.forward_backward([ROW | dict(weights=1)], 2), "both in the rows and as an argument"),
        (lambda s: s.optim_step(), "call forward_backward first"),
        (lambda s: s.optim_step(-1), "learning_rate"),
        (lambda s: s.sample("Hello"), "prompts must be a list"),
        (lambda s: s.sample(CHATS[0]["messages"]), r"write \[messages\]"),
        (lambda s: s.sample(["Hello"]), "tokenizer"),
    ],
)
def test_a_bad_call_raises_and_leaves_the_session_usable(session, call, message):
    before = session.forward([ROW])
    with pytest.raises(braid.InputError, match=message):
        call(session)
    assert session.forward([ROW]) == before


def test_bad_sampling_parameters_are_refused_on_every_rank(text_model):
    with braid.Session(model=text_model, ranks=2) as session:
        for params, message in [
            (dict(temprature=1), "temprature"),
            (dict(top_p=0.9), "no effect at temperature 0"),
            (dict(max_tokens=10**9), "the model's context has 256"),
            (dict(response_format={"type": "string", "pattern": "("}), "response_format|pattern|schema"),
        ]:
            with pytest.raises(braid.InputError, match=message):
                session.sample(["Hello"], **params)
        assert session.sample([]) == []
        assert len(session.sample(["Hello"], max_tokens=3, ignore_eos=True)[0].tokens) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(lora_alfa=4), "lora.alpha"),
        (dict(max_steps=4, task="dpo"), "max_steps, task would have no effect on a session"),
        (dict(memory_limit="1MiB"), "limit"),
        (dict(ranks=2, pipeline_stages=3), "pipeline_stages"),
    ],
    ids=str,
)
def test_a_session_that_cannot_start_says_why(tiny_model, options, message):
    with pytest.raises(braid.InputError, match=message):
        braid.Session(model=tiny_model, **options)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_dead_rank_is_an_exception_and_the_others_end(tiny_model, ranks):
    others = child_pids(os.getpid())
    with braid.Session(model=tiny_model, ranks=ranks) as session:
        pids = sorted(child_pids(os.getpid()) - others)
        os.kill(pids[-1], signal.SIGKILL)
        for _ in range(2):
            with pytest.raises(braid.RunError, match="signal 9"):
                session.forward([ROW])
    assert not any(map(is_alive, pids))
    with pytest.raises(braid.InputError, match="closed"):
        session.forward([ROW])


def test_ctrl_c_leaves_the_session_and_its_replies_in_step(text_model):
    with braid.Session(model=text_model) as session:
        before = session.forward(CHATS)
        threading.Timer(0.05, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            while True:
                session.sample(["Hello"] * 8, max_tokens=200, ignore_eos=True)
        assert session.forward(CHATS) == before


def test_a_session_outlives_the_thread_that_opened_it_and_ends_when_it_is_dropped(tiny_model):
    others, opened = child_pids(os.getpid()), []
    thread = threading.Thread(target=lambda: opened.append(braid.Session(model=tiny_model)))
    thread.start()
    thread.join()
    assert opened[0].forward([ROW]).loss > 0
    pids = child_pids(os.getpid()) - others
    opened.clear()
    assert pids and not any(map(is_alive, pids))


@pytest.mark.parametrize("ranks", [1, 2])
def test_no_worker_outlives_its_python(tiny_model, ranks):
    """The forked child keeps the worker's pipes open, as a DataLoader's would."""
    script = f"""
        session = braid.Session(model={str(tiny_model)!r}, ranks={ranks})
        assert "torch" not in sys.modules
        if (forked := os.fork()) != 0:
            print(forked, flush=True)
        time.sleep(120)
    """
    with start_python(script) as python:
        forked = int(python.stdout.readline())
        workers = child_pids(python.pid) - {forked}
        python.kill()
        try:
            wait_until(lambda: not any(map(is_alive, workers)), seconds=10)
        finally:
            os.kill(forked, signal.SIGKILL)
    assert len(workers) == (1 if ranks == 1 else 3)


def test_a_second_node_follows_the_first(session, tiny_model, rows):
    options = dict(model=tiny_model, nnodes=2, ranks=1, master_addr="127.0.0.1", master_port=free_port(), zero=3)
    with running(programs.command("session", **options, node_rank=1), stdin=subprocess.DEVNULL) as second:
        with braid.Session(**options, node_rank=0) as first:
            assert first.plan["ranks"] == 2
            assert first.forward(rows).loss == approx(session.forward(rows).loss, rel=1e-5)
        assert second.wait(60) == 0


def run_example(name, model, data, folder):
    example = programs.ROOT / "examples" / name
    assert len(example.read_text().splitlines()) <= 30
    words = [sys.executable, example, model, programs.ROOT / "examples" / data, folder]
    return subprocess.check_output(
        words, env=programs.environment_with(dict(PYTHONPATH=programs.ROOT / "python")), text=True
    )


def test_the_preference_example_lowers_its_loss(text_model, tmp_path):
    losses = [
        float(line.split()[-1]) for line in run_example("simpo.py", text_model, "captain.jsonl", tmp_path).splitlines()
    ]
    assert all(last < first for first, last in zip(losses[:6], losses[-6:], strict=True))
    assert json.loads((tmp_path / "adapter_config.json").read_text())["r"] == 16


@pytest.mark.slow
def test_rejection_sampling_raises_the_held_out_reward(real_model, tmp_path):
    run_example("rejection_sampling.py", real_model, "one_word.jsonl", tmp_path)
    examples = programs.ROOT / "examples"
    held_out = dict(data=examples / "one_word_held_out.jsonl", reward=f"{examples}/one_word.py:share_of_words")
    before, after = (
        braid.evaluate(model=model, **held_out, max_tokens=10)["reward"] for model in (real_model, tmp_path)
    )
    assert after > before + 0.3
