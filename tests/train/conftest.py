import pytest

from tests.support.layouts import MODELS, THREE_STEPS, request, train_in_process
from tests.support.models import make_adapter, make_model, uneven_rows
from tests.support.programs import write_rows


@pytest.fixture(scope="session")
def jobs(tmp_path_factory):
    """For each of MODELS, options whose output_dir holds the run on one rank. Its steps have 11, 11 and 3 rows."""
    root = tmp_path_factory.mktemp("sweep")
    data = write_rows(root / "rows.jsonl", uneven_rows(25))
    found = {}
    for name, (variant, fields, adapter) in MODELS.items():
        model = make_model(root / name, variant, **dict(num_hidden_layers=3) | fields)
        if adapter:
            make_adapter(root / f"{name}-adapter", model, **adapter)
            model = root / f"{name}-adapter"
        found[name] = THREE_STEPS | dict(
            model=model, data=data, eval_data=data, output_dir=root / f"{name}-alone", global_batch_size=11,
            learning_rate=1e-3, weight_decay=0.1, lr_scheduler_type="constant",
        )  # fmt: skip
    train_in_process(*(request(1, job) for job in found.values()))
    return found
