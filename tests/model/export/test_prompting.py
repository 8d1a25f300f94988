"""An export, and every command that opens it, prompts the model as training did."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import PreTrainedTokenizerFast

from tests.model.gguf.support import export, llama_server
from tests.support.mock_hub import MockHub
from tests.support.models import CHATML, make_text_model
from tests.support.oracle import checkpoint_folder
from tests.support.programs import braid, command, json_lines, write_rows
from tests.support.rows import NO_LABEL, chat
from tests.support.server import serving

SYSTEM = 'File the "ticket" {{ now }} %} -#}\r\nunder C:\\é\t😀.'
# Like Qwen3's template, it closes the reasoning block at once if thinking is off.
THINKS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n"
    "{% elif m.role == 'assistant' and enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
    "{{ m.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
QUESTION = "Where is the pool?"
CHAT_ROW = {"messages": chat(QUESTION, "Behind the hall.")}
STRING_ROW = {"prompt": QUESTION, "completion": "Behind the hall."}
ALPACA_ROW = {"instruction": QUESTION, "input": "", "output": "Behind the hall."}
CASES = {
    "system prompt and variables": (
        CHAT_ROW,
        dict(system_prompt=SYSTEM, chat_template_kwargs={"enable_thinking": False}),
    ),
    "string": (STRING_ROW, {}),
    "plain": (STRING_ROW, dict(prompt_format="plain")),
    "alpaca": (ALPACA_ROW, dict(alpaca_prompt=True)),
}


def train(model, rows, folder, **options):
    data = write_rows(folder.with_suffix(".jsonl"), rows)
    braid(
        "train", model=model, data=data, output_dir=folder, **dict(max_steps=1, global_batch_size=1, lora_r=2) | options
    )
    return folder


def trained_prompt(model, row, scratch, **options):
    """The tokens before the answer."""
    data = write_rows(scratch / "row.jsonl", [row])
    (sample,) = json_lines(braid("data", model=model, data=data, json=True, **options).stdout)
    return sample["input_ids"][: [label != NO_LABEL for label in sample["labels"]].index(True)]


def asked(folder, messages=None, **variables):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages or chat(QUESTION), add_generation_prompt=True, **variables)[
        "input_ids"
    ]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return make_text_model(tmp_path_factory.mktemp("base"), template=THINKS, max_position_embeddings=512)


@pytest.fixture(scope="module", params=CASES)
def trained(request, base, tmp_path_factory):
    """A run's folder, its row, and the prompt that it trained on."""
    row, options = CASES[request.param]
    scratch = tmp_path_factory.mktemp("trained")
    return (
        train(base, [row], scratch / "run", save_steps=1, **options),
        row,
        trained_prompt(base, row, scratch, **options),
    )


@pytest.mark.sampled(2)
def test_transformers_prompts_as_training_did(trained, tmp_path):
    run, _, prompt = trained
    braid("merge", model=run, output_dir=tmp_path / "merged")
    braid("export", model=checkpoint_folder(run, 1), output_dir=tmp_path / "exported")
    for folder in (run, tmp_path / "merged", tmp_path / "exported"):
        assert asked(folder) == prompt


@pytest.mark.sampled(4)
def test_braids_commands_prompt_as_training_did(trained, tmp_path):
    run, row, prompt = trained
    with serving(model=run) as server:
        expected = server.complete(prompt, max_tokens=8, ignore_eos=False)["choices"][0]["text"]
        reply = server.client.chat.completions.create(model="m", messages=chat(QUESTION), max_tokens=8, temperature=0)
    assert (reply.usage.prompt_tokens, reply.choices[0].message.content) == (len(prompt), expected)
    for model in (run, checkpoint_folder(run, 1)):
        assert trained_prompt(model, row, tmp_path) == prompt
        (line,) = json_lines(braid("generate", model=model, data=tmp_path / "row.jsonl", max_tokens=8).stdout)
        assert (line["prompt_tokens"], line["answer"]) == (len(prompt), expected)
    once = subprocess.run(
        command("generate", model=run, prompt=QUESTION, max_tokens=8), capture_output=True, check=True
    )
    typed = subprocess.run(
        command("chat", model=run, max_tokens=8), input=QUESTION.encode(), capture_output=True, check=True
    )
    assert once.stdout.decode() == typed.stdout.decode() == expected + "\n"


def test_llama_cpp_prompts_as_training_did(trained, tmp_path):
    run, _, prompt = trained
    gguf, said = export(run, tmp_path / "gguf")
    assert "no TEMPLATE" not in said
    with llama_server(gguf) as request:
        text = request("/apply-template", messages=chat(QUESTION))["prompt"]
        assert request("/tokenize", content=text, add_special=True)["tokens"] == prompt


def test_llama_cpp_leaves_thinking_off_where_the_template_does(tmp_path):
    base = make_text_model(tmp_path / "base", template=THINKS.replace("is false", "is not true"))
    with llama_server(export(base, tmp_path / "gguf")[0]) as request:
        assert request("/apply-template", messages=chat(QUESTION))["prompt"].endswith("</think>\n\n")


def test_a_request_overrides_the_defaults(base, tmp_path):
    run = train(base, [CHAT_ROW], tmp_path / "run", **CASES["system prompt and variables"][1])
    messages = chat(QUESTION, system="Be brief.")
    assert asked(run, messages, enable_thinking=True) == asked(base, messages)
    options = dict(system_prompt="Be brief.", chat_template_kwargs={"enable_thinking": True})
    assert trained_prompt(run, CHAT_ROW, tmp_path, **options) == asked(base, messages)
    with serving(model=run) as server:
        body = dict(messages=messages, max_tokens=1, chat_template_kwargs={"enable_thinking": True})
        assert server.request("/v1/chat/completions", body)[1]["usage"]["prompt_tokens"] == len(asked(base, messages))
        status, reply = server.request("/v1/chat/completions", body | dict(chat_template_kwargs={"unread": 1}))
        assert status == 400 and "never reads it" in reply["error"]["message"]
    gguf, _ = export(run, tmp_path / "gguf")
    assert "File the" in (tmp_path / "gguf" / "Modelfile").read_text()
    with llama_server(gguf) as request:
        text = request("/apply-template", messages=messages, chat_template_kwargs={"override_enable_thinking": True})
        assert request("/tokenize", content=text["prompt"])["tokens"] == asked(base, messages)


def test_further_training_keeps_or_replaces_the_defaults(base, tmp_path):
    first = train(base, [CHAT_ROW], tmp_path / "first", system_prompt="First.")
    kept = train(first, [CHAT_ROW], tmp_path / "kept", lora_r=None)
    assert (kept / "chat_template.jinja").read_text() == (first / "chat_template.jinja").read_text()
    second = train(first, [CHAT_ROW], tmp_path / "second", lora_r=None, system_prompt="Second.")
    assert asked(second) == asked(base, chat(QUESTION, system="Second."))
    assert "First." not in (second / "chat_template.jinja").read_text()


def test_a_plain_model_still_has_its_chat_template(base, tmp_path):
    run = train(base, [STRING_ROW], tmp_path / "run", prompt_format="plain")
    assert asked(run, prompt_format="chat") == asked(base)
    assert trained_prompt(run, STRING_ROW, tmp_path, prompt_format="chat") == asked(base)
    assert asked(train(run, [CHAT_ROW], tmp_path / "chats", lora_r=None)) == asked(base)


@pytest.mark.parametrize("rows", [[CHAT_ROW], [CHAT_ROW, STRING_ROW]], ids=["chats", "both"])
def test_chats_keep_the_chat_template_under_plain(base, rows, tmp_path):
    assert asked(train(base, rows, tmp_path / "run", prompt_format="plain")) == asked(base)


@pytest.mark.parametrize("family", ["llama3", "mistral"])
def test_alpacas_input_reaches_a_model_with_no_template(family, tmp_path):
    base = make_text_model(tmp_path / "base", family=family, template=None, max_position_embeddings=512)
    row = ALPACA_ROW | {"input": "By car,\nor on foot"}
    run = train(base, [row], tmp_path / "run", alpaca_prompt=True)
    prompt = trained_prompt(base, row, tmp_path, alpaca_prompt=True)
    assert asked(run, chat(f"{QUESTION}\n{row['input']}")) == prompt
    assert asked(run, chat(f"{QUESTION}\n\n### Input:\n{row['input']}")) == prompt
    assert asked(run, [{"role": "user", "content": QUESTION, "input": row["input"]}]) == prompt
    (line,) = json_lines(braid("generate", model=run, data=tmp_path / "row.jsonl", max_tokens=1).stdout)
    assert line["prompt_tokens"] == len(prompt)
    export(run, tmp_path / "gguf")
    assert "### Instruction:" in (tmp_path / "gguf" / "Modelfile").read_text()


@pytest.mark.parametrize("row", [{"prompt": chat(QUESTION)}, {"question": QUESTION}, {"prompt": QUESTION}], ids=str)
def test_a_reward_sees_the_added_system_turn(base, row, tmp_path):
    script, seen = tmp_path / "reward.py", tmp_path / "seen.json"
    script.write_text(
        "import json, pathlib\n"
        "def look(prompts, **_):\n"
        f"    pathlib.Path({str(seen)!r}).write_text(json.dumps(prompts))\n"
        "    return [0] * len(prompts)\n"
    )
    data = write_rows(tmp_path / "rows.jsonl", [row])
    env = {"BRAID_PYTHON": sys.executable}
    braid("eval", model=base, data=data, reward=f"{script}:look", system_prompt="Be brief.", max_tokens=1, env=env)
    assert json.loads(seen.read_text()) == [chat(QUESTION, system="Be brief.")]


@pytest.mark.parametrize("in_config", [False, True], ids=["files", "config"])
def test_named_templates_travel_with_the_defaults(in_config, tmp_path):
    templates = {"default": CHATML, "tool_use": "{{ tools | tojson }}" + CHATML, "rag": "Sources." + CHATML}
    listed = [dict(name=name, template=text) for name, text in templates.items()]
    base = make_text_model(tmp_path / "base", template=listed)
    if not in_config:
        PreTrainedTokenizerFast.from_pretrained(base).save_pretrained(base)
        assert (base / "additional_chat_templates" / "rag.jinja").exists()
    run = train(base, [CHAT_ROW], tmp_path / "run", system_prompt="Be brief.")
    braid("merge", model=run, output_dir=tmp_path / "merged")
    for folder in (run, tmp_path / "merged"):
        for choice in ({}, dict(tools=[{"name": "now"}]), dict(chat_template="rag")):
            assert asked(folder, **choice) == asked(base, chat(QUESTION, system="Be brief."), **choice)


def test_named_templates_are_downloaded(tmp_path):
    named = {f"additional_chat_templates/{name}.jinja": name.encode() for name in ("tool_use", "rag")}
    hub = MockHub()
    try:
        hub.publish("owner/model", named | {"config.json": b"{}", "model.safetensors": b"weights"})
        env = dict(
            HF_ENDPOINT=hub.url, HF_HOME=tmp_path, HF_HUB_CACHE=None, HF_HUB_OFFLINE=None, HF_TOKEN=None, no_proxy="*"
        )
        folder = Path(braid("download", "owner/model", env=env).stdout.strip())
    finally:
        hub.stop()
    assert {name: (folder / name).read_bytes() for name in named} == named
