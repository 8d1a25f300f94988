"""A folder's tokenizer gives the ids that transformers' AutoTokenizer does."""

import json

import pytest
from transformers import AutoTokenizer

from tests.model.gguf.support import export, llama_server
from tests.support.models import edit_json, make_text_model
from tests.support.rows import Model, chat

TEXTS = ["<think>\nwhy</think> so</s>the user <think> <|quote|>", " the city </s> today", "Plain words."]
TURNS = "{{ bos_token }}{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"
TURNS += "{{ 'assistant:' if add_generation_prompt }}"


def assert_same_ids(folder, scratch):
    theirs = AutoTokenizer.from_pretrained(folder)
    samples = Model(folder, scratch).samples([{"text": text} for text in TEXTS])
    assert [sample["input_ids"][:-1] for sample in samples] == theirs(TEXTS)["input_ids"]
    return theirs


def model_with_declared_tokens(folder, where):
    make_text_model(folder, family="qwen2", vocab_size=800)
    own = {str(token.pop("id")): token for token in json.loads((folder / "tokenizer.json").read_text())["added_tokens"]}
    first = max(map(int, own)) + 1
    ids = {"</think>": first + 1, "<think>": first, "<|quote|>": first + 2}
    if where == "added_tokens.json":
        (folder / where).write_text(json.dumps(ids))
        edit_json(folder / "tokenizer_config.json", additional_special_tokens=["<|quote|>"])
    else:
        more = {str(id): dict(content=text, normalized=False, special="|" in text) for text, id in ids.items()}
        edit_json(folder / where, added_tokens_decoder=own | more)
    return folder


@pytest.mark.parametrize("where", ["tokenizer_config.json", "added_tokens.json"])
def test_tokens_that_only_another_file_declares(where, tmp_path):
    folder = model_with_declared_tokens(tmp_path / "model", where)
    theirs = assert_same_ids(folder, tmp_path)
    assert len(theirs.encode("<think>")) == 1
    with llama_server(export(folder, tmp_path / "out")[0]) as request:
        assert [request("/tokenize", content=text)["tokens"] for text in TEXTS] == theirs(TEXTS)["input_ids"]


def test_token_that_is_declared_later_is_not_hidden_by_the_cache(tmp_path):
    folder = make_text_model(tmp_path / "model", family="qwen2", vocab_size=800)
    size = len(assert_same_ids(folder, tmp_path))
    (folder / "added_tokens.json").write_text(json.dumps({"<think>": size}))
    assert_same_ids(folder, tmp_path)


@pytest.mark.parametrize("variant", ["llama", "mistral"])
@pytest.mark.parametrize("config", [{"legacy": False}, {"legacy": True}, {}, {"add_prefix_space": False}], ids=str)
def test_llama_tokenizers_spaces(variant, config, tmp_path):
    folder = make_text_model(tmp_path / "model", variant, family="llama2")
    edit_json(folder / "tokenizer_config.json", tokenizer_class="LlamaTokenizer", **config)
    assert_same_ids(folder, tmp_path)


def test_gguf_puts_no_space_after_a_special_token_unless_legacy(tmp_path):
    folder = make_text_model(tmp_path / "model", family="llama2", template=TURNS)
    edit_json(folder / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast", legacy=False)
    theirs = AutoTokenizer.from_pretrained(folder)
    text = theirs.apply_chat_template(chat("the city", "today", "and then"), tokenize=False)
    with llama_server(export(folder, tmp_path / "out")[0]) as request:
        assert request("/tokenize", content=text)["tokens"] == theirs.encode(text, add_special_tokens=False)


def test_damaged_declaration_is_refused_by_name(tmp_path):
    model = Model.small(tmp_path, "qwen2")
    edit_json(model.folder / "tokenizer_config.json", added_tokens_decoder={"first": {"content": "<a>"}})
    assert 'tokenizer_config.json: added_tokens_decoder: "first" is not an id' in model.refusal([{"text": "a"}])
