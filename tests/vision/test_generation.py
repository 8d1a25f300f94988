"""generate, chat and serve with images, against transformers."""

import http.server
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers as hf
from PIL import Image

from tests.support.models import load_model
from tests.support.programs import braid, command, json_lines, refusal
from tests.support.server import serving
from tests.support.vision import FAMILIES, data_url, picture, processed

TOKENS = 6


@torch.no_grad()
def expected_answers(folder, rows):
    """Returns each row's greedy text and its tokens' log-probs. transformers keeps no cache here."""
    model, processor = load_model(folder), hf.AutoProcessor.from_pretrained(folder)
    answers = []
    for row in rows:
        inputs = dict(processed(processor, row["messages"][:1], add_generation_prompt=True))
        length, tokens, log_probs = inputs["input_ids"].shape[1], [], []
        for _ in range(TOKENS):
            best = model(**inputs, use_cache=False).logits[0, -1].log_softmax(0).max(0)
            tokens.append(int(best.indices))
            log_probs.append(float(best.values))
            added = dict(input_ids=tokens[-1], attention_mask=1, token_type_ids=0, mm_token_type_ids=0)
            for name in added.keys() & inputs.keys():
                inputs[name] = torch.cat([inputs[name], torch.tensor([[added[name]]])], 1)
        answers.append((length, processor.tokenizer.decode(tokens, skip_special_tokens=True), log_probs))
    return answers


def as_openai_takes_it(row):
    def part_of(part):
        if part["type"] == "text":
            return part
        return {"type": "image_url", "image_url": {"url": data_url(Image.open(part["image"]))}}

    return [{"role": "user", "content": [part_of(part) for part in row["messages"][0]["content"]]}]


def ask(server, messages):
    fields = dict(model="m", temperature=0, max_tokens=TOKENS, logprobs=True, extra_body=dict(ignore_eos=True))
    return server.client.chat.completions.create(messages=messages, **fields)


@pytest.mark.parametrize(
    ("family", "stages"),
    [
        *((family, 1) for family in FAMILIES if family != "qwen3_vl_moe"),
        pytest.param("qwen3_vl", 2, marks=pytest.mark.threads),
        ("gemma3", 2),
    ],
)
def test_the_server_has_transformers_log_probs_and_caches_by_the_image(family, stages, vision_model, mixed):
    model, rows = vision_model(family), mixed[1]
    expected = expected_answers(model, rows)
    assert expected[0][2] != pytest.approx(expected[1][2], abs=1e-3), "these two rows differ only in their image"
    requests = [as_openai_takes_it(row) for row in rows]
    # A pass has fewer tokens than an image, so that views are divided where the model allows it.
    with serving(model=model, micro_batch_tokens=11, max_sequences=3, pipeline_stages=stages) as server:
        alone = [ask(server, messages) for messages in requests[:2]]
        with ThreadPoolExecutor(5) as pool:
            together = list(pool.map(lambda messages: ask(server, messages), requests))
    for reply, (length, _, log_probs) in zip(alone + together, expected[:2] + expected, strict=True):
        assert reply.usage.prompt_tokens == length
        assert [token.logprob for token in reply.choices[0].logprobs.content] == pytest.approx(log_probs, abs=2e-4)
    cached = [reply.usage.prompt_tokens_details.cached_tokens for reply in (alone[1], together[0])]
    processor = hf.AutoProcessor.from_pretrained(model)
    ids = processed(processor, rows[0]["messages"][:1])["input_ids"][0].tolist()
    before_the_image = ids.index(hf.AutoConfig.from_pretrained(model).image_token_id)
    assert cached[0] <= before_the_image < cached[1]


def test_generate_and_chat_take_images(vision_model, mixed):
    model, (data, rows) = vision_model("idefics3"), mixed
    expected = [text for _, text, _ in expected_answers(model, rows)]
    options = dict(model=model, temperature=0, max_tokens=TOKENS)
    lines = json_lines(braid("generate", data=data, **options).stdout)
    assert [line["answer"] for line in lines] == expected

    *images, question = (part.get("image") or part["text"] for part in rows[3]["messages"][0]["content"])
    assert braid("generate", prompt=question, image=images, **options).stdout.strip() == expected[3].strip()
    typed = "".join(f"/image {str(image)!r}\n" for image in images) + question + "\n"
    chatted = subprocess.run(command("chat", **options), input=typed, capture_output=True, text=True, check=True)
    assert chatted.stdout.strip() == expected[3].strip()
    assert "absent.png: there is no such file" in refusal("generate", prompt="A", image="absent.png", **options)


def test_the_server_opens_no_path_and_fetches_no_address(vision_model, tmp_path):
    picture(0).save(tmp_path / "a.png")
    fetched = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as site, serving(model=vision_model("gemma3")) as server:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        path = str(tmp_path / "a.png")
        for url in (path, f"file://{path}", f"http://127.0.0.1:{site.server_port}/a.png"):
            for message in (
                {"content": [{"type": "image_url", "image_url": {"url": url}}]},
                {"content": "Hello", "images": [url]},
            ):
                for route in ("/v1/chat/completions", "/tokenize"):
                    status, reply = server.request(route, dict(model="m", messages=[{"role": "user"} | message]))
                    assert status == 400 and "must be a data URL" in json.dumps(reply)
        site.shutdown()
    assert not fetched


def test_a_text_model_says_why_it_takes_no_image(real_model, mixed):
    path = mixed[0].parent / "0.png"
    said = refusal("generate", model=real_model, prompt="What is it?", image=path)
    assert "this model takes no images: it has no vision tower" in said
    assert "takes no images" in refusal("data", model=real_model, data=mixed[0])
