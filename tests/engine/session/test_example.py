"""examples/focal_loss.cpp trains through a Session. PEFT and autograd, given the same loss, are its oracle."""

import re
import subprocess

import torch
from peft import PeftModel
from pytest import approx
from safetensors.torch import load_file

from tests.support.models import load_model
from tests.support.oracle import assert_tensors_close, label_count
from tests.support.programs import BUILD, ROOT, braid, json_lines, refusal, write_rows

EXAMPLE = BUILD / "examples" / "focal_loss"


def focal_loss(model, row):
    ids, labels = torch.tensor([row["input_ids"]]), torch.tensor(row["labels"][1:])
    log_probs = -torch.nn.functional.cross_entropy(model(input_ids=ids).logits[0, :-1], labels, reduction="none")
    return -((1 - log_probs.exp()) ** 2 * log_probs)[labels != -100].sum()


def test_the_example_trains_as_peft_does_with_its_loss(chat_model, tmp_path):
    assert len((ROOT / "examples" / "focal_loss.cpp").read_text().splitlines()) < 40
    data = write_rows(tmp_path / "rows.jsonl", json_lines((ROOT / "examples" / "captain.jsonl").read_text())[:4])
    done = subprocess.run([EXAMPLE, chat_model, data, tmp_path / "out"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    # A learning rate of 0 leaves the adapter as the seed has made it.
    braid("train", model=chat_model, data=data, output_dir=tmp_path / "new", lora_r=16, learning_rate=0, max_steps=1)
    model = PeftModel.from_pretrained(load_model(chat_model), tmp_path / "new", is_trainable=True)
    rows = json_lines(braid("data", model=chat_model, data=data, json=True).stdout)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-3, weight_decay=0)
    norms = []
    for _ in range(12):
        (sum(focal_loss(model, row) for row in rows) / label_count(rows)).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(trained, 1).item())
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(tmp_path / "theirs")

    assert [float(norm) for norm in re.findall(r"gradient norm (.*)", done.stdout)] == approx(norms, rel=1e-3)
    ours, theirs = (load_file(tmp_path / name / "adapter_model.safetensors") for name in ("out", "theirs"))
    assert_tensors_close(ours, theirs, 1e-3)
    PeftModel.from_pretrained(load_model(chat_model), tmp_path / "out")
    assert braid("generate", model=tmp_path / "out", prompt="Hi", max_tokens=2).stdout
    state = next((tmp_path / "out" / "session" / "checkpoints").iterdir())
    assert "optimizer state of a Session" in refusal("generate", model=state, prompt="Hi")
