"""The Modelfile, and Ollama's prompts from it."""

import pytest
import torch
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tests.model.gguf.support import export, ollama_server
from tests.support.models import CHATML, load_model, make_text_model
from tests.support.programs import braid, write_rows

FAMILY_OF_TEMPLATE = {
    "llama3": "llama3",
    "llama3_1": "llama3",
    "mistralai-Mistral-Nemo-Instruct-2407": "nemo",
    "qwen2_5": "qwen2",
    "qwen3": "qwen3",
    "deepseekv3": "deepseek",
}
# Characters that a Modelfile or a Go template could mistake for its own syntax.
AWKWARD = '{{ \'"""\\n{{ .Prompt }} \\\\ \\t\\r\u00a0\u200d#\' }}' + CHATML
REFUSES_SYSTEM = "{{ raise_exception('No.') if messages[0].role == 'system' }}" + CHATML
CITY = dict(type="object", required=["city"], properties=dict(city=dict(type="string", description="Its name")))
TOOLS = [
    dict(type="function", function=dict(name=name, description="Of a city", parameters=CITY))
    for name in ("weather", "time")
]


def modelfile_of(template, tmp_path):
    _, said = export(make_text_model(tmp_path / "model", template=template), tmp_path / "out")
    return (tmp_path / "out" / "Modelfile").read_text(), said


def test_the_modelfile_of_chatml(tmp_path):
    written, said = modelfile_of(CHATML, tmp_path)
    assert said.startswith("Wrote")
    assert written.startswith('FROM ./model.gguf\n\nTEMPLATE """')
    assert written.endswith('"""\n\nPARAMETER stop "<|im_end|>"\nPARAMETER repeat_penalty 1\n')
    for gap in [r"<|im_start|>system\n", r"<|im_start|>user\n", r"<|im_end|>\n<|im_start|>assistant\n"]:
        assert '{{- "' + gap + '" }}' in written


@pytest.mark.parametrize(
    "template",
    [
        CHATML.replace("m.role", "loop.index"),
        CHATML.replace("m.content", "m.content | tojson"),
        CHATML.replace("in messages", "in messages[-7:]"),
    ],
    ids=["numbers turns", "escapes text", "forgets turns"],
)
def test_a_template_that_cannot_be_translated_is_said(template, tmp_path):
    written, said = modelfile_of(template, tmp_path)
    assert "the Modelfile has no TEMPLATE" in said
    assert "# Braid could not translate" in written
    assert "\nTEMPLATE" not in written


@pytest.mark.parametrize(
    ("template", "omission"),
    [
        (CHATML.replace("m.content", "m.content | trim"), "trims the white space around messages"),
        (CHATML.replace("m.content", "m.content.split('</think>')[-1]"), "drops the reasoning of earlier answers"),
        ("{{ tools | tojson(indent=1) if tools }}" + CHATML, "offers tools"),
        ("{{ strftime_now('%Y') }}" + CHATML, "keeps the date current"),
        (REFUSES_SYSTEM, "refuses a system message, where this one ignores it"),
    ],
    ids=["trim", "reasoning", "tools", "date", "system"],
)
def test_what_a_translation_leaves_out_is_said(template, omission, tmp_path):
    written, said = modelfile_of(template, tmp_path)
    assert f"It {omission}.\n" in said
    assert f"the model's own {omission}.\nTEMPLATE" in written


def test_a_model_with_no_template_continues_text(tmp_path):
    written, said = modelfile_of(None, tmp_path)
    assert "has no chat template" in said
    assert "\nTEMPLATE {{ .Prompt }}\n" in written


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as create:
        yield create


def chats():
    turns = [{"role": ["user", "assistant"][i % 2], "content": f'Turn "{i}",\nof 7 < 8.'} for i in range(7)]
    for system in [[], [{"role": "system", "content": "Be brief."}]]:
        yield from (system + turns[:count] for count in (1, 3, 7))


def assert_same_prompts(chat, folder, takes_whole_words=False):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.backend_tokenizer.model.ignore_merges |= takes_whole_words
    for messages in chats():
        expected = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        rendered = chat(messages, _debug_render_only=True)["_debug_info"]["rendered_template"]
        assert tokenizer.encode(rendered) == tokenizer.encode(expected, add_special_tokens=False)
        counted = chat(messages, options=dict(num_predict=1, num_thread=1))["prompt_eval_count"]
        assert counted == len(tokenizer.encode(rendered))


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILY_OF_TEMPLATE)
def test_ollama_builds_the_prompts_of_each_public_template(name, ollama, public_template, tmp_path):
    template = public_template(name).read_text()
    family = FAMILY_OF_TEMPLATE[name]
    variant = "qwen3" if family == "qwen3" else "llama"
    folder = make_text_model(tmp_path / "model", variant, family, template, max_position_embeddings=2048, head_dim=32)
    export(folder, tmp_path / "out")
    # For Qwen3, Ollama also uses tokens that no merge produces, and the small vocabulary has some.
    assert_same_prompts(ollama(tmp_path / "out"), folder, takes_whole_words=variant == "qwen3")


def tool_chats():
    def call(city):
        return dict(type="function", function=dict(name="weather", arguments=dict(city=city)))

    turns = [
        dict(role="user", content="Rain in Oslo or Rome?"),
        dict(role="assistant", content="", tool_calls=[call("Oslo"), call("Rome")]),
        dict(role="tool", content="rain"),
        dict(role="tool", content="sun"),
        dict(role="assistant", content="And Paris:", tool_calls=[call('Paris, "Île": \\')]),
        dict(role="tool", content="fog"),
        dict(role="assistant", content="In Oslo."),
        dict(role="user", content="Thanks"),
    ]
    for system in [[], [dict(role="system", content="Be brief.")]]:
        yield from (system + turns[:count] for count in (1, 4, 6, 8))


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3"])
def test_tools_that_are_listed_as_json_are_translated(name, public_template, tmp_path):
    written, said = modelfile_of(public_template(name).read_text(), tmp_path)
    assert "offers tools" not in said and "range $item, $_ := $.Tools" in written
    assert "{{- if and false .ToolCalls }}<tool_call>\n" in written


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen2_5", "qwen3"])
def test_ollama_offers_tools_as_the_template_does(name, ollama, public_template, tmp_path):
    template = public_template(name).read_text()
    folder = make_text_model(tmp_path / "model", "llama", "qwen2", template, max_position_embeddings=4096, head_dim=32)
    export(folder, tmp_path / "out")
    chat, tokenizer = ollama(tmp_path / "out"), PreTrainedTokenizerFast.from_pretrained(folder)
    for messages in tool_chats():
        expected = tokenizer.apply_chat_template(messages, TOOLS, tokenize=False, add_generation_prompt=True)
        assert chat(messages, tools=TOOLS, _debug_render_only=True)["_debug_info"]["rendered_template"] == expected


@pytest.mark.slow
def test_ollama_reads_the_tool_call_of_a_model_that_was_taught_it(ollama, real_model, tmp_path):
    question, answer, *_ = list(tool_chats())[1]
    rows = write_rows(tmp_path / "rows.jsonl", [dict(messages=[question, answer], tools=TOOLS)])
    job = dict(model=real_model, data=rows, chat_template="chatml", lora_r=8, max_steps=30, learning_rate=1e-3)
    braid("train", **job, output_dir=tmp_path / "run")
    export(tmp_path / "run", tmp_path / "out", type="q8_0")
    found = ollama(tmp_path / "out")([question], tools=TOOLS, options=dict(temperature=0, num_predict=80))["message"]
    assert [call["function"]["arguments"] for call in found["tool_calls"]] == [dict(city="Oslo"), dict(city="Rome")]


@pytest.mark.slow
def test_ollama_gets_any_text_of_a_template(ollama, tmp_path):
    folder = make_text_model(tmp_path / "model", template=AWKWARD, max_position_embeddings=2048)
    export(folder, tmp_path / "out")
    assert_same_prompts(ollama(tmp_path / "out"), folder)


@pytest.mark.slow
def test_ollama_gives_the_real_models_answer_and_stops(ollama, real_model, tmp_path):
    export(real_model, tmp_path / "out", type="f16")
    chat = ollama(tmp_path / "out")
    assert_same_prompts(chat, real_model)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    tokenizer = AutoTokenizer.from_pretrained(real_model)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    expected = load_model(real_model).generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=64)
    answer = chat(messages, options=dict(temperature=0, repeat_penalty=1, num_predict=64, num_thread=1))
    assert answer["message"]["content"] == tokenizer.decode(expected[0, len(prompt) :], skip_special_tokens=True)
    assert answer["done_reason"] == "stop"
