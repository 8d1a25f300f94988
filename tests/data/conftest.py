import pytest

from tests.support.rows import Model

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.fixture
def chatml(tmp_path):
    return Model.small(tmp_path, "smollm2", CHATML)


@pytest.fixture
def smollm2(real_model, tmp_path):
    return Model(real_model, tmp_path)


@pytest.fixture
def stock(public_template, tmp_path):
    """Returns a function that makes a model from a family's small tokenizer and a public chat template."""
    return lambda family, name: Model.small(tmp_path, family, public_template(name).read_text())


@pytest.fixture
def qwen3(stock):
    return stock("qwen3", "qwen3")
