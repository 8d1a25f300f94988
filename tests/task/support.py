"""Tiny jobs for GRPO and DPO, and the same steps in TRL."""

import random
from pathlib import Path

import torch
from datasets import Dataset
from peft import PeftModel
from transformers import AutoTokenizer, TrainerCallback

from tests.support.layouts import THREE_STEPS
from tests.support.models import CHATML, edit_json, load_model, make_text_model
from tests.support.oracle import assert_tensors_close, checkpoint_tensors, first_gradients, plain_name
from tests.support.programs import write_rows
from tests.support.tokenizers import SENTENCES

WORDS = [word for sentence in SENTENCES for word in sentence.split() if word.isascii() and word.isalpha()]
# TRL scores whatever a template puts after the end of the last turn, so this one puts nothing.
TIGHT_CHATML = CHATML.replace("<|im_end|>\n{% endfor %}", "<|im_end|>{% endfor %}")
BY_TOKENS = f"{Path(__file__).with_name('rewards.py')}:by_tokens"
STEPS = THREE_STEPS | dict(learning_rate=1e-3, lr_scheduler_type="constant")


def make_policy(folder, variant="llama", **fields):
    """About one token in twelve ends an answer, so completions differ in length."""
    make_text_model(folder, variant, template=TIGHT_CHATML, **dict(num_hidden_layers=3) | fields)
    edit_json(folder / "generation_config.json", eos_token_id=list(range(300, 360)))
    return folder


def words(draw, most):
    return " ".join(draw.choices(WORDS, k=draw.randint(1, most)))


def write_prompts(path, count=7, chat=True):
    draw = random.Random(0)
    texts = [words(draw, 20) for _ in range(count)]
    prompts = [[{"role": "user", "content": text}] for text in texts] if chat else texts
    return write_rows(path, [{"prompt": prompt, "number": number} for number, prompt in enumerate(prompts)])


def write_pairs(path, count=11, chat=True):
    draw = random.Random(0)

    def part(role, most):
        text = words(draw, most)
        return [{"role": role, "content": text}] if chat else " " + text

    rows = [
        dict(prompt=part("user", 30), chosen=part("assistant", 9), rejected=part("assistant", 20)) for _ in range(count)
    ]
    return write_rows(path, rows)


class FirstGradients(TrainerCallback):
    gradients = None

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.gradients = self.gradients or {name: value.grad.clone() for name, value in trained(model).items()}


def trained(model):
    return {plain_name(name): value for name, value in model.named_parameters() if value.requires_grad}


def trl_trainer(kind, config, job, rows, settings, base=None, **more):
    """With `base`, the job's model is an adapter on it."""
    model = load_model(base or job["model"])
    if base:
        model = PeftModel.from_pretrained(model, job["model"], is_trainable=True)
    tokenizer = AutoTokenizer.from_pretrained(base or job["model"])
    tokenizer.pad_token = tokenizer.eos_token
    arguments = config(
        output_dir=job["output_dir"].with_name("trl"), max_steps=job["max_steps"], learning_rate=job["learning_rate"],
        lr_scheduler_type="constant", use_cpu=True, bf16=False, gradient_checkpointing=False, logging_steps=1,
        save_strategy="no", report_to="none", disable_tqdm=True, **settings,
    )  # fmt: skip
    return kind(model, args=arguments, train_dataset=Dataset.from_list(rows), processing_class=tokenizer, **more)


def assert_same_training(trainer, folder):
    """Returns TRL's line for each step."""
    first = FirstGradients()
    trainer.add_callback(first)
    trainer.train()
    lines = [line for line in trainer.state.log_history if "loss" in line]
    unclipped = max(1, lines[0]["grad_norm"] + 1e-6)
    assert_tensors_close(
        first_gradients(folder), {name: value * unclipped for name, value in first.gradients.items()}, 1e-4
    )
    with torch.no_grad():
        assert_tensors_close(checkpoint_tensors(folder, len(lines)), trained(trainer.model), 1e-3)
    return lines
