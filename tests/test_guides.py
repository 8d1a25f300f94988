"""The jobs of docs/guides.md, on real models."""

import csv
import itertools
import json
import random
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pydantic
import pytest
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.model.gguf.support import llama_server, ollama_server
from tests.support.programs import braid, environment_with, json_lines, write_rows
from tests.support.server import serving

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def follow(heading):
    section = (ROOT / "docs/guides.md").read_text().partition(f"## {heading}")[2]
    commands = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].replace("\\\n", "")
    return [braid(*shlex.split(line)[1:]) for line in commands.splitlines()]


class Ticket(pydantic.BaseModel):
    Team: Literal["billing", "login", "shipping"]
    Priority: Literal["high", "low"]


TROUBLES = dict(
    billing=["My card was charged twice.", "The invoice has the wrong total.", "I never got my refund."],
    login=["My password is not accepted.", "The sign-in code never comes.", "I am locked out of my account."],
    shipping=["My parcel is late.", "The box came crushed.", "The courier went to the wrong street."],
)
ENDINGS = dict(high=["This is urgent!", "I need help right now."], low=["There is no hurry.", "It can wait."])


def test_a_spreadsheet_becomes_a_4_bit_model_that_answers_in_json(tmp_path):
    tickets = [
        (f"{greeting} {trouble} {ending}", team, priority)
        for greeting, team, priority in itertools.product(["Hello.", "Dear shop,", "Good day."], TROUBLES, ENDINGS)
        for trouble, ending in itertools.product(TROUBLES[team], ENDINGS[priority])
    ]
    random.Random(0).shuffle(tickets)
    with Path("tickets.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("Ticket", "Team", "Priority"), *tickets[6:]])
    follow("From a spreadsheet")
    before, *_, after = json_lines(Path("tickets/eval.jsonl").read_text())
    assert before["reward"] == 0 and after["reward"] >= 0.9

    chats = [[dict(role="user", content=text)] for text, _, _ in tickets[:6]]
    expected = [Ticket(Team=team, Priority=priority) for _, team, priority in tickets[:6]]
    with serving(model="tickets") as server:
        parse = server.client.chat.completions.parse
        replies = [parse(model="m", messages=chat, response_format=Ticket, temperature=0) for chat in chats]
    assert [reply.choices[0].message.parsed for reply in replies] == expected
    with llama_server(tmp_path / "tickets-gguf/model.gguf") as request:
        replies = [request("/v1/chat/completions", messages=chat, temperature=0)["choices"][0] for chat in chats]
    assert [Ticket.model_validate_json(reply["message"]["content"]) for reply in replies] == expected
    with ollama_server(tmp_path) as create:
        ask = create(tmp_path / "tickets-gguf")
        replies = [ask(chat, options=dict(temperature=0, num_thread=1)) for chat in chats]
    assert [Ticket.model_validate_json(reply["message"]["content"]) for reply in replies] == expected


def test_a_base_model_learns_to_stop_at_a_new_token():
    shutil.copy(ROOT / "examples/captain.jsonl", "chats.jsonl")
    _, answered = follow("From a base model")
    tokenizer, model = AutoTokenizer.from_pretrained("chat"), AutoModelForCausalLM.from_pretrained("chat")
    prompt = tokenizer.apply_chat_template(
        [dict(role="user", content="Who are you?")], add_generation_prompt=True, return_tensors="pt"
    )
    *answer, last = model.generate(**prompt, max_new_tokens=80, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(last) == "<|eot_id|>" and last >= 49152
    assert tokenizer.decode(answer).startswith("Ahoy") and answered.stdout.rstrip().endswith("Arr!")


def test_documents_are_trained_whole_and_the_run_is_extended():
    Path("notes").mkdir()
    pages = [f"# Lock {number}\n\nIt raises boats by {number} metres.\n\n- Open the paddles.\n" for number in range(10)]
    for number, page in enumerate(pages):
        Path(f"notes/{number}.md").write_text(page)
    assert "Extending the run from 2 steps to 4" in follow("A folder of documents")[1].stderr
    tokens = sum(map(len, AutoTokenizer.from_pretrained("documents")(pages)["input_ids"]))
    steps = json_lines(Path("documents/metrics.jsonl").read_text())
    assert sum(step["label_tokens"] for step in steps) == 2 * tokens


def test_lm_eval_scores_the_server_as_it_scores_transformers(real_model, tmp_path):
    facts = [("Ice is", "cold", "hot"), ("Paris is in", "France", "Peru"), ("A week has", "seven days", "nine wheels")]
    rows = write_rows(tmp_path / "facts.jsonl", [dict(start=start, ends=ends) for start, *ends in facts])
    task = dict(task="facts", dataset_path="json", dataset_kwargs=dict(data_files=dict(test=str(rows))))
    task |= dict(test_split="test", output_type="multiple_choice", doc_to_text="start", doc_to_choice="ends")
    Path("facts.yaml").write_text(yaml.safe_dump(task | dict(doc_to_target=0, metric_list=[dict(metric="acc")])))

    def log_likelihoods(kind, arguments):
        words = [sys.executable, "-m", "lm_eval", "--model", kind, "--model_args", arguments, "--tasks", "facts"]
        words += ["--include_path", ".", "--device", "cpu", "--log_samples", "--output_path", kind]
        variables = dict(HF_DATASETS_CACHE=tmp_path / "cache", HF_HUB_OFFLINE=1, no_proxy="127.0.0.1")
        subprocess.run(words, check=True, env=environment_with(variables), timeout=600)
        (samples,) = Path(kind).rglob("samples_*.jsonl")
        return [float(score) for line in samples.open() for score, _ in json.loads(line)["filtered_resps"]]

    expected = log_likelihoods("hf", f"pretrained={real_model},dtype=float32")
    with serving(model=real_model, precision="fp32") as server:
        served = log_likelihoods(
            "local-completions", f"model=m,base_url={server.url}/completions,tokenizer={real_model}"
        )
    assert len(served) == 6 and served == pytest.approx(expected, abs=1e-3)
