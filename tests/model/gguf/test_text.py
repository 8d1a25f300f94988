"""llama.cpp tokenizes, builds prompts and stops as the model's own files specify."""

import random
import shutil
import unicodedata

import pytest
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from tests.model.gguf.support import edit_tokenizer, export, llama_server, read_gguf
from tests.support.models import CHATML, edit_json, make_text_model
from tests.support.programs import braid, write_rows
from tests.support.tokenizers import FAMILIES, SENTENCES, small_tokenizer

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What is 12 + 30?"},
    {"role": "assistant", "content": "It's 42."},
    {"role": "user", "content": "Và tiếng Việt?"},
]
INSTRUCTIONS = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ m.content + eos_token if m.role == 'assistant' else '[INST] ' + m.content + '[/INST]' }}{% endfor %}"
)


def texts_with(added):
    draw = random.Random(0)
    pieces = [*(word for sentence in SENTENCES for word in sentence.split(" ")), *added, "\n", "  ", "1234567"]
    mixed = ["".join(piece + draw.choice(["", " "]) for piece in draw.choices(pieces, k=12)) for _ in range(40)]
    return SENTENCES + mixed


def assert_same_ids(request, folder, texts):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for text in texts:
        assert request("/tokenize", content=text, add_special=True)["tokens"] == tokenizer.encode(text).ids, text


@pytest.mark.parametrize("family", ["llama2", "llama3", "qwen3", "smollm2", "deepseek", "gemma", "phi4"])
def test_each_family_gives_the_same_ids(family, tmp_path):
    folder = make_text_model(tmp_path / "model", family=family, template=None)
    with llama_server(export(folder, tmp_path / "out")[0]) as request:
        assert_same_ids(request, folder, texts_with(FAMILIES[family].special + FAMILIES[family].plain))


def test_tekken_gives_the_same_ids_but_where_the_export_says(tmp_path):
    folder = make_text_model(tmp_path / "model", family="nemo", template=None)
    gguf, said = export(folder, tmp_path / "out")
    assert "combining marks, or with capitals outside ASCII" in said

    def is_spared(letter):
        return letter.isascii() or not (letter.isupper() or unicodedata.category(letter).startswith("M"))

    texts = texts_with(FAMILIES["nemo"].special + FAMILIES["nemo"].plain)
    with llama_server(gguf) as request:
        assert_same_ids(request, folder, ["".join(filter(is_spared, text)) for text in texts])


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("llama3", lambda file: file["model"].update(ignore_merges=False)),
        ("smollm2", lambda file: file["pre_tokenizer"]["pretokenizers"].pop(0)),
        ("mistral", lambda file: file["pre_tokenizer"].update(prepend_scheme="never")),
    ],
    ids=["llama3 with every merge", "gpt2", "no space"],
)
def test_near_relatives_of_those_give_the_same_ids(family, change, tmp_path):
    folder = make_text_model(tmp_path / "model", family=family, template=None)
    edit_tokenizer(folder, change)
    with llama_server(export(folder, tmp_path / "out")[0]) as request:
        assert_same_ids(request, folder, texts_with(FAMILIES[family].special))


def test_a_real_sentencepiece_vocabulary_gives_the_same_ids(public_data, tmp_path):
    folder = make_text_model(tmp_path / "model", vocab_size=32064, hidden_size=24)
    shutil.copytree(
        public_data / "tokenizers" / "phi-3-mini", folder, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    # Transformers uses the file as it stands for Phi-3, and would not for a Llama that named LlamaTokenizer.
    edit_json(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    gguf, said = export(folder, tmp_path / "out")
    assert "warning" not in said
    with llama_server(gguf) as request:
        assert_same_ids(request, folder, texts_with(["<s>", "</s>", "<|user|>", "<|end|>", "<|endoftext|>"]))


@pytest.mark.parametrize(
    ("family", "template", "message"),
    [
        ("mistral", None, "one space too many before text that begins with a space or follows an added token"),
        ("phi3", None, "rule of 3 added tokens, such as <unk>"),
        ("qwen2", CHATML, "does not normalise to NFC"),
        ("qwen2", "{{ bos_token }}" + CHATML, "uses bos_token, which the tokenizer lacks"),
    ],
    ids=["space", "rstrip", "nfc", "bos"],
)
def test_what_differs_for_some_texts_is_said(family, template, message, tmp_path):
    assert message in export(make_text_model(tmp_path / "model", family=family, template=template), tmp_path / "out")[1]


@pytest.mark.parametrize(
    ("family", "template", "message"),
    [
        ("llama3", "{{ bos_token }}" + CHATML, ""),
        ("llama3", CHATML, "Chats do not begin with <|begin_of_text|>"),
        ("mistral", INSTRUCTIONS, "no space before a plain prompt"),
    ],
    ids=["one bos", "no bos", "no space after a token"],
)
def test_a_chat_reaches_the_model_as_it_did_in_training(family, template, message, tmp_path):
    folder = make_text_model(tmp_path / "model", family=family, template=template)
    gguf, said = export(folder, tmp_path / "out")
    assert message in said
    expected = PreTrainedTokenizerFast.from_pretrained(folder).apply_chat_template(CHAT, add_generation_prompt=True)
    with llama_server(gguf) as request:
        prompt = request("/apply-template", messages=CHAT)["prompt"]
        assert request("/tokenize", content=prompt, add_special=True)["tokens"] == expected["input_ids"]


def test_the_template_for_tools_travels(tmp_path):
    named = [{"name": "default", "template": CHATML}, {"name": "tool_use", "template": "Tools! " + CHATML}]
    gguf, _ = export(make_text_model(tmp_path / "model", template=named), tmp_path / "out")
    with llama_server(gguf) as request:
        tools = [{"type": "function", "function": {"name": "now", "description": "", "parameters": {}}}]
        assert request("/apply-template", messages=CHAT, tools=tools)["prompt"].startswith("Tools! <|im_start|>")
        assert request("/apply-template", messages=CHAT)["prompt"].startswith("<|im_start|>")


def test_every_stop_token_stops_and_one_too_many_is_said(tmp_path):
    folder = make_text_model(tmp_path / "model", family="qwen3")
    id_of = small_tokenizer("qwen3").token_to_id
    listed = ["<|endoftext|>", "</tool_call>", "</tool_response>", "</think>"]
    edit_json(folder / "generation_config.json", eos_token_id=[id_of(token) for token in listed])
    gguf, said = export(folder, tmp_path / "out")
    assert "it will not stop at </think>" in said
    with llama_server(gguf) as request:

        def stops_at(token):
            answer = request("/completion", prompt="Hi", n_predict=2, temperature=0, logit_bias=[[id_of(token), 1000]])
            return answer["stop_type"] == "eos"

        assert list(filter(stops_at, ["<|im_end|>", *listed, "<tool_call>"])) == ["<|im_end|>", *listed[:3]]
    for token in ["<|im_end|>", *listed]:
        assert f'PARAMETER stop "{token}"\n' in (tmp_path / "out" / "Modelfile").read_text()


def test_the_template_and_stop_token_of_a_run_travel(job, tmp_path):
    template = tmp_path / "mine.jinja"
    template.write_text(CHATML.replace("<|im_end|>", "<|python_tag|>"))
    job["model"] = make_text_model(tmp_path / "model", family="llama3")
    job["data"] = write_rows(tmp_path / "chats.jsonl", [{"messages": CHAT[:3]}] * 4)
    braid("train", **job, max_steps=1, chat_template=template)
    for index, source in enumerate([job["output_dir"], job["output_dir"] / "checkpoints" / "step-000001"]):
        metadata, _ = read_gguf(export(source, tmp_path / f"out{index}")[0])
        assert metadata["tokenizer.chat_template"] == template.read_text()
        assert metadata["tokenizer.ggml.tokens"][metadata["tokenizer.ggml.eot_token_id"]] == "<|python_tag|>"
