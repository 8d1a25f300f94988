"""A shared run folder has a model card whose example works, and contains no secrets."""

import json
import re

import pytest

from tests.support.models import edit_json, make_text_model
from tests.support.programs import braid, refusal, write_rows
from tests.support.rows import chat

KEY = "sk-0a1b2c3d4e5f"


@pytest.mark.parametrize("lora_r", [8, 0], ids=["adapter", "model"])
def test_the_cards_example_runs_and_stops(lora_r, tmp_path, capsys):
    base = make_text_model(tmp_path / "base")
    # As in a base model, the token that ends a turn is not among those that stop generation.
    for name in ("config.json", "generation_config.json"):
        edit_json(base / name, eos_token_id=5)
    data = write_rows(tmp_path / "rows.jsonl", [{"messages": chat("Hello!", "the")}])
    out = tmp_path / "out"
    options = dict(modules_to_save="lm_head") if lora_r else {}
    braid(
        "train",
        model=base,
        data=data,
        output_dir=out,
        lora_r=lora_r,
        max_steps=20,
        global_batch_size=1,
        learning_rate=2e-2,
        **options,
    )
    code = re.search(r"^```python\n(.*?)^```$", (out / "README.md").read_text(), re.S | re.M)[1]
    names = {}
    exec(code.replace("THIS FOLDER OR REPOSITORY", str(out)), names)
    assert capsys.readouterr().out.splitlines()[-1] == "the"
    assert names["output"][0, -1] == names["tokenizer"].convert_tokens_to_ids("<|im_end|>")


def test_a_runs_folder_holds_no_key_and_its_models_files_no_folder_or_prompt(tmp_path):
    private = tmp_path / "private"
    base, out = make_text_model(private / "base"), tmp_path / "out"
    edit_json(base / "config.json", _name_or_path=str(private))
    write_rows(private / "rows.jsonl", [{"messages": chat("Hello!", "Hi.")}])
    reward = f"exec:KEY={KEY}; while read line; do echo 1; done"
    job = dict(
        model=base, data="private/*.jsonl", eval_data=private / "rows.jsonl", output_dir=out, max_steps=2, cwd=tmp_path,
        eval_generation_config=dict(max_tokens=1), system_prompt="Keep this quiet.", global_batch_size=1,
    )  # fmt: skip
    braid("train", **job, reward=reward, max_runtime=0.001, status=75)
    assert KEY not in refusal("train", **job, reward=reward.replace("echo 1", "echo 2"))
    braid("train", **job, reward=reward)
    assert len(json.loads((out / "run.json").read_text())["starts"]) == 2

    def holders(text):
        return {path.name for path in out.rglob("*") if path.is_file() and text.encode() in path.read_bytes()}

    assert holders(KEY) == set()
    assert holders("private/") | holders(str(private)) <= {"run.json", "manifest.json", "samples.jsonl"}
    assert holders("Keep this quiet.") <= {
        "chat_template.jinja",
        "run.json",
        "manifest.json",
        "report.html",
        "samples.jsonl",
    }
