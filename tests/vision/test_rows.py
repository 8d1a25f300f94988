"""Images as people's files have them."""

import csv
import json

import pyarrow
import pyarrow.parquet
import pytest
from PIL import ExifTags, Image

import braid as api
from tests.support.programs import braid, json_lines, refusal, write_rows
from tests.support.rows import chat
from tests.support.vision import data_url, exchange, file_of, picture


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for index, size in enumerate([(50, 37), (20, 60)]):
        picture(index, *size).save(tmp_path / f"images/{index}.png")
    return tmp_path


def losses(model, data, **options):
    result = json.loads(braid("eval", model=model, data=data, json=True, per_row=True, **options).stdout)
    return [row["loss"] for row in result["rows"]]


def user_with(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "Which?"}]}, chat("", "Both.")[1]]


def test_every_shape_of_row_gives_the_same_loss(vision_model, folder):
    paths = ["images/0.png", "images/1.png"]
    urls = [data_url(picture(0)), data_url(picture(1, 20, 60))]
    sharegpt = [{"from": "human", "value": "<image><image>Which?"}, {"from": "gpt", "value": "Both."}]
    rows = [
        exchange("Which?", "Both.", *paths),
        {"messages": user_with({"type": "image"}, {"type": "image", "text": None, "index": 1}), "images": paths},
        {"messages": chat("Which?", "Both."), "images": paths},
        {"messages": user_with(*({"type": "image_url", "image_url": {"url": url}} for url in urls))},
        {"messages": user_with(*({"type": "image", "url": f"file://{folder / path}"} for path in paths))},
        {"messages": chat("<image><image>Which?", "Both."), "Images": urls},
        {"messages": [chat("Which?")[0] | {"images": paths}, chat("", "Both.")[1]]},
        {"conversations": sharegpt, "image": paths},
        {"instruction": "<image><image>Which?", "output": "Both.", "images": [{"path": path} for path in paths]},
        {"prompt": "Which?", "completion": "Both.", "images": json.dumps(paths)},
        exchange("Which?", "Both.", *reversed(paths)),
    ]
    *same, swapped = losses(vision_model("qwen3_vl"), write_rows(folder / "rows.jsonl", rows))
    assert same == pytest.approx([same[0]] * len(same), rel=1e-6) and swapped != pytest.approx(same[0], rel=1e-4)


def test_the_python_api_takes_pillows_images_and_paths(vision_model, folder, monkeypatch):
    monkeypatch.chdir(folder)
    rows = [dict(question="Which?", answer="This.", image=image) for image in ("images/0.png", picture(0))]
    (expected,) = losses(vision_model("qwen3_vl"), write_rows(folder / "rows.jsonl", rows[:1]))
    for row in rows:
        assert api.evaluate(model=vision_model("qwen3_vl"), data=[row])["loss"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("column", ["image", "file_name"])
def test_a_reward_can_open_the_rows_image_from_any_folder(column, vision_model, folder):
    rows = [{"question": "Which?", column: f"images/{index}.png"} for index in range(2)]
    (reward := folder / "reward.py").write_text(
        f"from PIL import Image\ndef width({column}, **_):\n    return [Image.open(path).width for path in {column}]\n"
    )
    job = dict(model=vision_model("qwen3_vl"), data=write_rows(folder / "rows.jsonl", rows), reward=f"{reward}:width")
    assert json.loads(braid("eval", **job, max_completion_length=2, json=True).stdout)["reward"] == (50 + 20) / 2


def test_parquet_and_csv_give_the_same_loss(vision_model, folder):
    model = vision_model("idefics3")
    rows = [dict(question="Which?", answer="This.", image=name) for name in ("images/0.png", "", "images/1.png")]
    expected = losses(model, write_rows(folder / "rows.jsonl", rows))
    with (folder / "rows.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    stored = [
        row | dict(image=dict(bytes=(folder / row["image"]).read_bytes(), path="gone.png") if row["image"] else None)
        for row in rows
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(stored), folder / "rows.parquet")
    assert losses(model, folder / "rows.csv") == losses(model, folder / "rows.parquet") == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (exchange("A", "B", "absent.png"), "absent.png: there is no such file"),
        (exchange("A", "B", "images"), "it is not a file that can be read"),
        (exchange("A", "B", "cut.jpg"), "cut.jpg: it is a damaged JPEG"),
        (exchange("A", "B", "http://127.0.0.1:9/a.png"), "Braid fetches no images"),
        (exchange("A", "B", "data:image/png;base64,@@@@"), "its base64 is damaged"),
        (exchange("A <image>", "B", "images/0.png"), "which this model keeps for its images"),
        (exchange("A", "B", *["images/0.png"] * 129), "has 129 images, and the limit is 128"),
        ({"messages": chat("<image>A", "B")}, "has <image>, and the row has no image for it"),
        (
            {"messages": chat("<image><image>A", "B"), "image": "images/0.png"},
            "has 1 image, and the messages have places for 2",
        ),
        ({"messages": user_with({"type": "image"})}, "this part names no image"),
        (
            {"messages": chat("A", [{"type": "image", "image": "images/0.png"}])},
            "an assistant turn cannot hold an image",
        ),
        ({"text": "A", "image": "images/0.png"}, "an image needs a prompt"),
        ({"messages": chat("A", "B"), "images": [7]}, "an image's path or data URL"),
        ({"messages": chat("A", "B"), "videos": ["a.mp4"]}, "no audio or video"),
        ({"messages": user_with({"type": "input_audio"})}, 'a part of type "input_audio" cannot be read'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_a_bad_row(row, message, vision_model, folder):
    (folder / "cut.jpg").write_bytes(file_of(picture(0), "jpeg")[:-200])
    job = dict(model=vision_model("idefics3"), data=write_rows(folder / "rows.jsonl", [exchange("A", "B"), row]))
    said = refusal("data", **job)
    assert "rows.jsonl:2: field " in said and message in said
    assert "1 skipped as bad" in braid("data", **job, skip_bad_rows=True).stdout


def test_the_token_cache_notices_an_image_that_changes_or_appears(vision_model, folder):
    rows = [exchange("A", "B", "images/0.png"), exchange("A", "B", "late.png")]
    job = dict(model=vision_model("qwen3_vl"), data=write_rows(folder / "rows.jsonl", rows), skip_bad_rows=True)
    (first,) = losses(**job)
    picture(0).save(folder / "late.png")
    assert losses(**job) == pytest.approx([first, first], rel=1e-6)
    picture(5).save(folder / "images/0.png")
    changed, same = losses(**job)
    assert same == pytest.approx(first, rel=1e-6) and changed != pytest.approx(first, rel=1e-4)


def test_max_length_never_cuts_an_image(vision_model, folder):
    model = vision_model("idefics3")
    row = {"messages": exchange("A", "B", "images/0.png")["messages"] + exchange("C", "D", "images/1.png")["messages"]}
    data = write_rows(folder / "rows.jsonl", [row])
    image = json.loads((model / "config.json").read_text())["image_token_id"]
    (whole,) = json_lines(braid("data", model=model, data=data, json=True).stdout)
    places = [index for index, token in enumerate(whole["input_ids"]) if token == image]
    of_first = sum(place < whole["labels"].index(max(whole["labels"])) for place in places)
    (cut,) = json_lines(braid("data", model=model, data=data, json=True, max_length=places[-1]).stdout)
    assert 0 < cut["input_ids"].count(image) == of_first < len(places) and len(cut["images"]) == 1
    assert "lower max_pixels" in refusal("data", model=model, data=data, max_length=20)
    (everything,) = json_lines(braid("data", model=model, data=data, json=True, train_on="all").stdout)
    assert [index for index, label in enumerate(everything["labels"]) if label < 0] == places


def test_braid_data_and_the_report_show_the_images(vision_model, folder):
    data = write_rows(folder / "rows.jsonl", [exchange("A", "B", "images/0.png")])
    job = dict(model=vision_model("idefics3"), data=data)
    shown = braid("data", **job).stdout
    assert (
        "images/0.png, 50 x 37 pixels, seen as 10 views of 24 x 24" in shown and shown.count("⟨9 image tokens⟩") == 10
    )
    options = dict(eval_data=data, eval_limit=1, max_steps=1, eval_generation_config=dict(max_tokens=2))
    braid("train", **job, **options, output_dir=folder / "out")
    report = (folder / "out/report.html").read_text()
    assert '<img src="data:image/jpeg;base64,/9j/' in report and 'alt="0.png"' in report
    assert str(folder) not in report


def test_a_column_of_images_is_read_under_any_name_or_stops_the_run(vision_model, folder):
    model, asked = vision_model("qwen3_vl"), dict(question="Which?", answer="Both.")

    def rows(**fields):
        return write_rows(folder / "metadata.jsonl", [fields])

    expected = losses(model, rows(image="images/0.png", **asked))
    assert expected != losses(model, rows(file_name="notes.txt", **asked))
    for fields in [dict(file_name="images/0.png"), {"Image Path": "images\\0.png"}, dict(scan=data_url(picture(0)))]:
        assert losses(model, rows(**fields, **asked)) == expected
    assert losses(model, rows(file_name="images/0.png", **asked).parent) == expected
    assert losses(model, rows(source="images/1.png", **exchange("Which?", "Both.", "images/0.png"))) == expected
    assert "fetches no images" in refusal("data", model=model, data=rows(image_url="http://x.test/a.jpg?s=1", **asked))

    data = rows(scan="images/0.png", **asked)
    for command in ("data", "generate"):
        assert "field scan: would be lost" in refusal(command, model=model, data=data)
    assert losses(model, data, columns={"scan": "image"}) == expected
    assert losses(model, data, columns={"scan": None}) != expected
    for answer in ("cat.png", "data:image/svg+xml,<svg/>"):
        assert losses(model, rows(question="Which?", answer=answer)) != expected
    assert "no audio or video" in refusal("data", model=model, data=rows(audio=dict(bytes=1, path="a.wav"), **asked))


def test_a_template_places_the_image_and_gives_captions_a_prompt(vision_model, folder):
    model = vision_model("qwen3_vl")
    parts = [dict(type="text", text="See "), dict(type="image", image="images/0.png")]
    plain = write_rows(
        folder / "plain.jsonl", [exchange("Which?", "Both.", "images/0.png"), dict(messages=user_with(*parts))]
    )
    first, inside = losses(model, plain)
    data = write_rows(folder / "captions.jsonl", [dict(image="images/0.png", text="Both.")])
    assert "--prompt-template" in refusal("data", model=model, data=data)
    for template, expected in {"Which?": first, "See {{ image }}Which?": inside}.items():
        assert losses(model, data, prompt_template=template, columns={"text": "answer"}) == pytest.approx([expected])


def test_the_model_cards_example_answers_as_braid_does(vision_model, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    image = picture(0)
    image.getexif()[ExifTags.Base.Orientation] = 6
    image.save("image.jpg", exif=image.getexif())
    picture(0).save("unturned.jpg")
    rows = [exchange("What is this?", "yes", "image.jpg"), exchange("What is this?", "no", "unturned.jpg")]
    data = write_rows(folder / "rows.jsonl", rows)
    braid(
        "train", model=vision_model("gemma3"), data=data, lora_r=8, learning_rate=0.01, max_steps=60, output_dir="out"
    )
    code = (folder / "out/README.md").read_text().split("```python\n")[1].split("```")[0]
    exec(code.replace("THIS FOLDER OR REPOSITORY", "out").replace("=256", "=6"), {})
    printed = capsys.readouterr().out
    answer = api.generate(
        model="out", prompt="What is this?", image=Image.open("image.jpg"), max_tokens=6, temperature=0
    )
    assert printed.strip() == answer.strip() == "yes"
