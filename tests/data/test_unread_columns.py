"""A content column is tokenized or stops the run, and a metadata column is only listed. All rows are model-written."""

import json
import random
import re
import subprocess

import pytest

from tests.support.programs import command, json_lines, refusal
from tests.support.rows import chat, turn

ASKED = dict(question="Name a grain.", answer="Barley.")
PAIR = dict(prompt="When does it shut?", chosen=" At 6.", rejected=" At 9.")
SENTENCE = "The lido shuts at six in May."
METADATA = {
    "id": 7,
    "prompt_id": "9f1c",
    "source": "Collected from the help desk of a small town in May.",
    "url": "https://example.org/a?b=c",
    "title": "How the canal came to be built",
    "created": "Thu 1 May 2031 08:30:00 UTC",
    "seen": "2031-05-01",
    "score_chosen": 8.5,
    "num_replies": 2,
    "category": "leisure",
    "subject": "local_history",
    "tags": ["food", "farming"],
    "made_by": "University of the West at Looe",
    "meta": {"note": "Checked twice by a reviewer."},
    "verified": True,
}


def text_of(model, sample):
    sides = [sample["chosen"], sample["rejected"]] if "chosen" in sample else [sample]
    return "".join(model.tokenizer.decode(side["input_ids"], skip_special_tokens=False) for side in sides)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("task", "row", "column"),
    [
        ("sft", dict(text="Shorten: It was late twice.\nShort form: ", ground_truth="Late twice."), "ground_truth"),
        ("sft", dict(text="Is it good or bad? I liked it.", target="good"), "target"),
        ("sft", dict(text="I liked it.", label=0), "label"),
        ("sft", dict(ID=1, Text="It hangs", Category="bug"), "Category"),
        ("sft", ASKED | dict(subject=SENTENCE), "subject"),
        ("sft", dict(role="prompter", text="Name a grain.", replies=[dict(role="assistant", text="Rye")]), "replies"),
        ("sft", dict(question="Which?", choices=["Leek", "Rye"], answer=1), "choices"),
        ("sft", dict(question="Which?", A="Leek", B="Rye", answer="B"), "A"),
        ("sft", dict(question="Which?", menu=["Leek", "Rye"], answer="Rye"), "menu"),
        ("sft", ASKED | dict(Hintergrund=SENTENCE), "Hintergrund"),
        ("sft", ASKED | dict(extra="大麦是一种很常见的粮食作物。"), "extra"),
        ("sft", ASKED | dict(starter="print(grain)"), "starter"),
        ("sft", dict(input_ids=[5, 6], label=1), "label"),
        ("sft", dict(messages=[turn("user", "When?", pasted=SENTENCE), turn("assistant", "Six.")]), "pasted"),
        ("dpo", PAIR | dict(context=SENTENCE), "context"),
        ("dpo", PAIR | dict(ground_truth="six"), "ground_truth"),
        ("grpo", PAIR | dict(context=SENTENCE), "context"),
        ("grpo", dict(problem="When?", answer="6", notice=SENTENCE), "notice"),
    ],
)
def test_unread_content_stops_the_run_until_it_is_left_out(chatml, task, row, column):
    said = chatml.refusal([row], task=task, skip_bad_rows=True)
    assert "rows.jsonl:1: field " in said and f"{column}: would be lost" in said
    assert f"""--columns '{{"{column}":null}}'""" in said
    assert len(chatml.samples([row], task=task, columns={column: None} | ({"B": None} if column == "A" else {}))) == 1


@pytest.mark.parametrize(("task", "row"), [("sft", ASKED), ("sft", {"text": "Hi"}), ("dpo", PAIR), ("grpo", ASKED)])
def test_metadata_is_named_and_stops_nothing(chatml, task, row):
    result = chatml.run([row | METADATA], task=task, json=True)
    assert json_lines(result.stdout) == chatml.samples([row], task=task)
    named = {name for line in result.stderr.splitlines() if line.startswith("Columns that") for name in names_in(line)}
    assert named - {"answer"} == set(METADATA)


def names_in(line):
    return line.split(": ")[1].split(", ")


def test_a_column_that_repeats_the_row_is_named_and_stops_nothing(chatml):
    rows = [
        dict(prompt="Name a grain.", messages=chat("Name a grain.", "Barley."), ground_truth="Barley", label=True),
        dict(text="Review: I liked it. Verdict: good", target="good"),
    ]
    assert "Columns that are not read: ground_truth, target\n" in chatml.run(rows).stdout


@pytest.mark.parametrize(
    "choices",
    [
        dict(options={"A": "Leek", "B": "Barley"}),
        dict(options=["Leek", "Barley"]),
        dict(options=["A. Leek", "B. Barley"]),
        dict(options=json.dumps({"A": "Leek", "B": "Barley"})),
        dict(choices=dict(text=["Leek", "Barley"], label=["A", "B"])),
        dict(question="Which is a grain?\nA. Leek\nB. Barley", choices=["Leek", "Barley"]),
    ],
)
def test_choices_follow_the_question_in_every_task(chatml, choices):
    spelt = dict(question="Which is a grain?\nA. Leek\nB. Barley")
    for task, rest in [("sft", dict(answer="B")), ("dpo", dict(chosen="B", rejected="A")), ("grpo", dict(answer="B"))]:
        given, expected = chatml.samples([dict(question="Which is a grain?") | choices | rest, spelt | rest], task=task)
        assert given == expected


def test_rewards_may_read_answers_and_a_reward_of_ones_own_any_column_but_the_prompts(chatml):
    row = dict(prompt=chat("When?"), solution=SENTENCE, tests=["assert shuts() == 6"])
    assert "Columns that only a reward can read: solution, tests" in chatml.run([row], task="grpo").stdout
    own = dict(task="grpo", reward="grade.py:score")
    assert "notice, solution, tests" in chatml.run([row | dict(notice=SENTENCE)], **own).stdout
    assert "field context: would be lost" in chatml.refusal([row | dict(context=SENTENCE)], **own)
    assert chatml.samples([row | dict(context=SENTENCE)], columns={"context": "evidence"}, **own)


def test_generate_does_not_ask_a_question_without_its_passage(chat_model, chatml):
    data = chatml.file([ASKED | dict(passage=SENTENCE)])
    assert "field passage: would be lost" in refusal("generate", model=chat_model, data=data, max_tokens=1)


def test_a_message_tables_own_columns_are_read(chatml):
    rows = [dict(conversation_id=1, turn=n, sent="1 May", **message) for n, message in enumerate(chat("a", "b"))]
    assert "Columns that are not read: sent\n" in chatml.run(rows).stdout


@pytest.mark.parametrize("mark", [dict(label=False), dict(label=0), dict(kto_tag=False)])
@pytest.mark.parametrize("row", [dict(messages=chat("a", "b")), dict(instruction="a", output="b")])
def test_answers_marked_as_unwanted_are_refused_as_ktos(chatml, row, mark):
    rows = [row | {name: True for name in mark}, row | mark]
    said = chatml.refusal(rows)
    assert "rows.jsonl:2: " in said and "KTO" in said
    assert len(chatml.samples(rows, skip_bad_rows=True)) == 1


@pytest.mark.parametrize("options", [{}, dict(row_shapes="messages"), dict(max_length=4)])
def test_a_chat_beside_a_pair_is_refused_as_dpos(chatml, options):
    for messages in (chat("Name a grain.", "Barley."), chat("Name a grain.")):
        row = dict(messages=messages, chosen="Barley.", rejected="Leek.")
        assert "--task dpo" in chatml.refusal([row], **options)


def test_a_chat_with_no_answer_is_not_blamed_on_max_length(chatml):
    said = chatml.refusal([dict(messages=chat("word " * 40))], max_length=8)
    assert "needs an assistant turn" in said and "raise max_length" not in said


def test_a_blank_cell_is_not_blamed_on_the_columns_names(chatml, tmp_path):
    (tmp_path / "rows.csv").write_text("Question,Answer\nWhere do I park?,Behind the library.\nCan I bring a dog?,\n")
    said = chatml.refusal(tmp_path / "rows.csv")
    assert "rows.csv:3: field answer" in said and "blank" in said and "--skip-bad-rows" in said
    assert "--columns" not in said


def attempt(*words, **options):
    return subprocess.run(command(*words, **options), capture_output=True, text=True, timeout=60)


class Pieces:
    """Generates random texts, each with a unique word, and records the column of each."""

    WORDS = [
        "the",
        "ferry",
        "leaves",
        "from",
        "quay",
        "before",
        "noon",
        "and",
        "barley",
        "grows",
        "well",
        "beside",
        "an",
        "old",
        "canal",
    ]

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.count = 0

    def word(self):
        self.count += 1
        return f"w{self.count}x"

    def text(self):
        return " ".join([*self.draw.choices(self.WORDS, k=self.draw.randint(4, 8)), self.word()]) + "."

    def chat(self, turns=2):
        return chat(*(self.text() for _ in range(turns)))

    def fill(self, kind):
        return {
            "text": self.text,
            "word": self.word,
            "code": lambda: f"def {self.word()}(n): return n",
            "question": lambda: self.chat(1),
            "chat": lambda: self.chat(self.draw.choice([2, 4])),
            "answer": lambda: [turn("assistant", self.text())],
            "sharegpt": lambda: [{"from": "human", "value": self.text()}, {"from": "gpt", "value": self.text()}],
            "history": lambda: [[self.text(), self.text()]],
            "lettered": lambda: {letter: self.word() for letter in "ABC"},
            "list": lambda: [self.word(), self.word()],
            "nested": lambda: {"inner": [{"part": self.text()}]},
            "openai": lambda: {"messages": self.chat(1)},
            "ids": lambda: [5, 6, 7],
        }[kind]()

    def words_in(self, value):
        return [f"w{n}x" for n in range(1, self.count + 1) if f"w{n}x" in json.dumps(value)]


SIDES = dict(chosen="text", rejected="text")
SHAPES = [
    ("sft", dict(messages="chat")),
    ("sft", dict(conversations="sharegpt")),
    ("sft", dict(instruction="text", output="text")),
    ("sft", dict(question="text", answer="text")),
    ("sft", dict(prompt="text", completion="text")),
    ("sft", dict(prompt="question", completion="answer")),
    ("sft", dict(text="text")),
    ("sft", dict(input_ids="ids")),
    ("dpo", dict(prompt="text") | SIDES),
    ("dpo", dict(prompt="question", chosen="answer", rejected="answer")),
    ("dpo", dict(question="text") | SIDES),
    ("dpo", dict(query="text") | SIDES),
    ("dpo", dict(messages="chat", rejected_response="text")),
    ("dpo", dict(input="openai", preferred_output="answer", non_preferred_output="answer")),
    ("grpo", dict(prompt="text")),
    ("grpo", dict(prompt="question")),
    ("grpo", dict(messages="question")),
    ("grpo", dict(question="text")),
    ("grpo", dict(problem="text")),
    ("grpo", dict(input="openai")),
    ("grpo", dict(input_ids="ids")),
]
EXTRAS = [
    *[
        (name, "text")
        for name in ["system", "context", "passage", "instruction", "question", "prompt", "reasoning", "Notiz", "col_7"]
    ],
    *[(name, "word") for name in ["context", "hint", "target", "label", "ground_truth", "response", "goldAnswer"]],
    ("history", "history"),
    ("options", "lettered"),
    ("choices", "list"),
    ("variants", "lettered"),
    ("snippet", "code"),
    ("thread", "chat"),
    ("messages", "question"),
    ("attachment", "nested"),
]
# Under GRPO these are the references for the reward, and must stay out of the prompt.
FOR_REWARDS = {"target", "label", "ground_truth", "response", "goldAnswer", "reasoning"}


@pytest.mark.sampled(12)
@pytest.mark.parametrize("number", range(len(SHAPES)), ids=[f"{task}-{'-'.join(shape)}" for task, shape in SHAPES])
def test_each_piece_of_content_is_in_the_tokens_or_named_in_a_refusal(chatml, number):
    """Leaves out each column that a refusal names, until the row loads with all the rest."""
    task, shape = SHAPES[number]
    for seed in range(3):
        pieces = Pieces(f"{number} {seed}")
        kinds = dict(pieces.draw.sample(EXTRAS, 4)) | shape
        row = {name: pieces.fill(kind) for name, kind in kinds.items()}
        data, left_out = chatml.file([row | METADATA]), {}
        options = dict(model=chatml.folder, data=data, task=task, json=True, max_length=100_000)
        while (result := attempt("data", **options, columns=left_out)).returncode != 0:
            assert result.returncode == 2, result.stderr
            cause = result.stderr.split("rows.jsonl:1: ")[1].split("; remove")[0].split(", and it holds")[0]
            named = set(re.findall(r"\w+", cause)) & (row.keys() - left_out.keys())
            assert named, (row, result.stderr)
            left_out[min(named - shape.keys() or named)] = None
        text = "".join(text_of(chatml, sample) for sample in json_lines(result.stdout))
        for name in row.keys() - left_out.keys():
            if task == "grpo" and name in FOR_REWARDS:
                assert name in result.stderr.split("only a reward can read: ")[1]
            elif any(word not in text for word in pieces.words_in(row[name])):
                pytest.fail(f"{name} is lost from {row}")
