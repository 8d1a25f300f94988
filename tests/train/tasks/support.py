"""Runs a GRPO, DPO or KTO job in TRL, as a reference."""

import torch
from datasets import Dataset
from peft import PeftModel
from transformers import AutoTokenizer, TrainerCallback

from tests.support.models import load_model
from tests.support.oracle import assert_tensors_close, checkpoint_tensors, first_gradients, plain_name


class FirstGradients(TrainerCallback):
    gradients = None

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.gradients = self.gradients or {name: value.grad.clone() for name, value in trained(model).items()}


def trained(model):
    return {plain_name(name): value for name, value in model.named_parameters() if value.requires_grad}


def trl_trainer(kind, config, job, rows, settings, base=None, **more):
    """Builds the TRL trainer for a job. If `base` is given, the job's model is an adapter on that base model."""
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
    """Trains in TRL, checks first gradients and final weights against `folder`, and returns TRL's step logs."""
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
