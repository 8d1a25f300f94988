"""A run's reporting outputs: TensorBoard events, the HTML report and the model card."""

import json
import re
from html.parser import HTMLParser

import pytest
import yaml
from huggingface_hub import ModelCard
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.config.support import chats
from tests.support.oracle import column, metrics
from tests.support.programs import braid, refusal, write_rows
from tests.support.tasks import make_policy, write_prompts

MARKUP = "</td></table><script>alert(\"x\")</script><img src=x onerror='y'> &amp; ``` {0}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())
        self.text = "\n".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def lines(self):
        """Returns the points of every line in every chart. The first line is the first run's loss."""
        corners = [attributes["points"].split() for tag, attributes in self.tags if tag == "polyline"]
        return [[tuple(map(float, point.split(","))) for point in line] for line in corners]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs: one that was stopped after its first step and resumed, and one GRPO run."""
    folder = tmp_path_factory.mktemp("runs")
    model, rows = make_policy(folder / "model"), chats(8)
    rows[0]["messages"][0]["content"] = MARKUP
    data = write_rows(folder / "chats.jsonl", rows)
    first = dict(
        model=model, data=data, eval_data=data, output_dir=folder / "<b>first", max_steps=6, eval_steps=2, eval_limit=2,
        eval_generation_config=dict(max_tokens=4), lora_r=2, learning_rate=1e-2, system_prompt=f"\n```\n{MARKUP}",
    )  # fmt: skip
    braid("train", **first, max_runtime=0.001, status=75)
    assert "stopped" in Page(first["output_dir"] / "report.html").texts
    braid("train", **first, ranks=2)
    braid(
        "train", model=model, data=write_prompts(folder / "prompts.jsonl"), output_dir=folder / "second", task="grpo",
        reward="length:20", max_steps=2, global_batch_size=2, num_generations=2, max_completion_length=6,
    )  # fmt: skip
    return first["output_dir"], folder / "second"


def test_tensorboard_reads_each_step_once(runs):
    events = EventAccumulator(str(runs[0]), purge_orphaned_data=False).Reload()
    for tag, log in (("train/loss", "metrics"), ("train/learning_rate", "metrics"), ("eval/loss", "eval")):
        lines, scalars = metrics(runs[0], f"{log}.jsonl"), events.Scalars(tag)
        assert [scalar.step for scalar in scalars] == column(lines, "step")
        assert [scalar.value for scalar in scalars] == approx(column(lines, tag.partition("/")[2]), rel=1e-6)
    times = [scalar.wall_time for scalar in events.Scalars("train/loss")]
    assert times == sorted(times) and len(times) == 6
    tags = EventAccumulator(str(runs[1])).Reload().Tags()["scalars"]
    assert {"train/reward", "train/rewards/length/mean", "train/tokens_per_second"} <= set(tags)


def test_a_runs_report_stands_alone_and_keeps_text_as_text(runs):
    page = Page(runs[0] / "report.html")
    assert not {tag for tag, _ in page.tags} & {"script", "img", "link", "b", "iframe"}
    assert not any(name in ("src", "href") for _, attributes in page.tags for name in attributes)
    assert page.text.count(MARKUP) >= 2 and "<b>first" in page.texts
    assert {"finished", "6 of 6", "Evaluation loss", "restart after step 1", "Sample answers"} <= set(page.texts)
    assert re.search(r"MiB measured, [\d.]+ MiB predicted", page.text)

    losses, heights = column(metrics(runs[0]), "loss"), [y for _, y in page.lines()[0]]
    scale = (heights[-1] - heights[0]) / (losses[-1] - losses[0])
    assert scale < 0 and heights == approx([heights[0] + scale * (loss - losses[0]) for loss in losses], abs=0.3)


def test_runs_are_compared_on_one_page(runs, tmp_path):
    assert braid("report", *runs, cwd=tmp_path).stdout == "report.html\n"
    page = Page(tmp_path / "report.html")
    assert [len(line) for line in page.lines()[:2]] == [6, 2]
    assert {"second", "Reward", "Sample rollouts", "grpo"} <= set(page.texts)
    (tmp_path / "report.html").write_text("mine")
    assert "is not a report that Braid wrote" in refusal("report", *runs, output_dir=tmp_path)
    assert "has no run.json" in refusal("report", tmp_path, output_dir=tmp_path / "new")


def test_a_long_log_with_gaps_makes_a_small_page(tmp_path):
    (tmp_path / "run.json").write_text("{}")
    lines = [dict(step=step, loss=None if step % 1000 == 0 else 1 / step) for step in range(1, 50_001)]
    with write_rows(tmp_path / "metrics.jsonl", lines).open("a") as log:
        log.write('{"step": 50001, "lo')
    braid("report", tmp_path, output_dir=tmp_path)
    assert 200 <= len(Page(tmp_path / "report.html").lines()[0]) <= 400


def settings_in(card):
    return yaml.safe_load(re.search(r"^```yaml\n(.*?)^```$", card.text, re.S | re.M)[1])


def test_the_card_has_the_base_the_data_and_the_settings(runs, tmp_path):
    card = ModelCard.load(runs[0] / "README.md")
    expected = dict(model="model", data=["chats.jsonl"], lora_r=2, learning_rate=1e-2, max_steps=6, precision="fp32")
    assert settings_in(card).items() >= expected.items() and "system_prompt" not in settings_in(card)
    assert card.data.library_name == "peft" and str(runs[0].parent) not in card.content

    braid("merge", model=runs[0], output_dir=tmp_path)
    merged = ModelCard.load(tmp_path / "README.md")
    assert merged.data.library_name == "transformers" and settings_in(merged).items() >= expected.items()
    (tmp_path / "README.md").write_text("mine")
    assert "no model card" in braid("merge", model=runs[0], output_dir=tmp_path, overwrite_output_dir=True).stderr
    assert (tmp_path / "README.md").read_text() == "mine"


def test_a_new_run_in_the_folder_has_no_restarts(job):
    braid("train", **job, max_runtime=0.001, status=75)
    braid("train", **job, max_steps=1, overwrite_output_dir=True)
    assert len(json.loads((job["output_dir"] / "run.json").read_text())["starts"]) == 1
    assert len(list(job["output_dir"].glob("events.out.tfevents.*"))) == 1
