"""A model that is being trained, with a call for each thing that a training loop does."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braid._errors import InputError, RunError
from braid._rows import row_to_json, rows_of, to_json
from braid._types import Table, Text
from braid._worker import Worker
from braid.options import SessionOptions

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_NO_LABEL = -100


@dataclass(frozen=True)
class ForwardResult:
    loss: float
    """The sum over all labels of -weight x log-prob. Nothing is averaged."""
    log_probs: list[list[float]]
    """For each row, the log-prob of each of its labels."""


@dataclass(frozen=True)
class StepResult:
    grad_norm: float
    """The gradient's norm before clipping."""
    step: int
    """The number of updates so far."""
    router_loss: float
    """An MoE model's auxiliary losses, times their coefficients. Their gradient was part of this step."""

    @property
    def skipped(self) -> bool:
        """Whether the weights were left as they were, because the gradient was not finite."""
        return not math.isfinite(self.grad_norm)


@dataclass(frozen=True)
class Sample:
    text: str
    tokens: list[int]
    """The completion's tokens, with the one that ended it."""
    log_probs: list[float]
    """The model's log-prob of each of `tokens`, before the temperature or any other sampling option."""
    finish_reason: str
    """`stop`, or `length` if it was cut off at `max_tokens`."""
    prompt_tokens: list[int]

    @property
    def row(self) -> dict[str, list[int]]:
        """The prompt and the completion as a row for `forward_backward`, with exactly the sampled tokens as labels."""
        labels = [_NO_LABEL] * len(self.prompt_tokens) + self.tokens
        return {"input_ids": self.prompt_tokens + self.tokens, "labels": labels}


def _number(value: float | None) -> float:
    """JSON has null for a number that is not finite."""
    return math.nan if value is None else value


def _rows_json(rows: Table, weights: Any = None) -> str:
    listed = list(rows_of(rows, "rows"))
    if weights is not None:
        is_one_number = not hasattr(weights, "__len__") or getattr(weights, "ndim", None) == 0
        if not is_one_number and len(weights) != len(listed):
            raise InputError(f"weights has {len(weights)} items for {len(listed)} rows")
        if any(row.get("weights") is not None for row in listed):
            raise InputError("weights are given both in the rows and as an argument")
        for row, weight in zip(listed, [weights] * len(listed) if is_one_number else weights, strict=True):
            if weight is None:
                raise InputError("weights holds None. Is it the gradient of a tensor that the loss does not use?")
            row["weights"] = weight
    return f"[{','.join(row_to_json(row, f'rows[{index}]') for index, row in enumerate(listed))}]"


def _prompt_row(prompt: Any) -> dict[str, Any]:
    if isinstance(prompt, str):
        return {"prompt": prompt}
    if isinstance(prompt, Mapping) and {"role", "content"} <= prompt.keys():
        raise InputError("prompts holds a message, and must be a list of chats. For one chat, write [messages]")
    if isinstance(prompt, Mapping):
        return {"row": prompt}
    is_chat = isinstance(prompt, Sequence) and any(isinstance(item, Mapping) for item in prompt)
    return {"messages" if is_chat else "input_ids": prompt}


class Session:
    """Opens a model for a training loop of your own. The planner chooses its layout, as it does for `train`.

    It takes the options of `train` that describe the model, the format of rows, the optimizer and the layout. Use it in
    a `with` block, or call `close`. After an `InputError` or a failed `save`, the session is as it was.
    """

    plan: dict[str, Any]
    """The layout that was chosen, and its `predicted` memory and time."""

    def __init__(self, *, quiet: bool = False, **options: Unpack[SessionOptions]) -> None:
        self._worker = Worker(options, quiet)
        self._finalizer = weakref.finalize(self, self._worker.close)
        try:
            self.plan = self._worker.ask(None)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the workers. Nothing is saved."""
        self._finalizer()

    def _call(self, call: str, rows: str = "null", **arguments: Any) -> Any:
        fields = [f'"{name}":{to_json(value, name)}' for name, value in arguments.items()]
        return self._worker.ask("{" + ",".join([f'"call":"{call}"', f'"rows":{rows}', *fields]) + "}")

    def _score(self, call: str, rows: Table, weights: Any, **arguments: Any) -> ForwardResult:
        result = self._call(call, _rows_json(rows, weights), **arguments)
        return ForwardResult(_number(result["loss"]), [list(map(_number, row)) for row in result["log_probs"]])

    def forward(self, rows: Table, weights: Any = None) -> ForwardResult:
        """Scores rows with the current weights, with no gradient and no dropout. See `forward_backward`."""
        return self._score("forward", rows, weights)

    def forward_backward(
        self, rows: Table, weights: Any = None, *, is_last: bool = False, step_tokens: int | None = None
    ) -> ForwardResult:
        """Adds the gradient of the sum of -weight x log-prob over the rows' labels to that of the step so far.

        Args:
            rows: Rows in any format that `train` takes for supervised fine-tuning.
            weights: One number for all labels, or for each row a number or a list with one for each label. A row may
                instead have its own `weights`, which for `input_ids` may be one for each token. The default is 1.
            is_last: Promises that `optim_step` comes next, so that ranks reduce gradients during this backward pass.
            step_tokens: The tokens of all the step's calls. An MoE model needs this if a step has several.
        """
        return self._score("forward_backward", rows, weights, is_last=is_last, step_tokens=step_tokens)

    def optim_step(self, learning_rate: float | None = None) -> StepResult:
        """Clips the gradient, runs AdamW and starts a new step. The default learning rate is the session's option."""
        result = self._call("optim_step", learning_rate=learning_rate)
        return StepResult(_number(result["grad_norm"]), result["step"], _number(result["router_loss"]))

    def sample(self, prompts: Table, **params: Any) -> list[Sample]:
        """Generates a completion of each prompt from the current weights. Decoding is greedy by default.

        Args:
            prompts: Each is a string, a list of messages, a list of token ids, or a row whose answer is left out.
            params: `max_tokens` (256), `temperature`, `top_k`, `top_p`, `min_p`, `stop`, `seed`, `ignore_eos`,
                `logit_bias`, `response_format` and the three penalties, as the server takes them.
        """
        if isinstance(prompts, str):
            raise InputError("prompts must be a list. For one prompt, write [prompt]")
        each = prompts if isinstance(prompts, Sequence) or hasattr(prompts, "tolist") else rows_of(prompts, "prompts")
        samples = [Sample(**one) for one in self._call("sample", prompts=list(map(_prompt_row, each)), params=params)]
        if any(sample.finish_reason == "error" for sample in samples):
            raise RunError("the model's logits are not finite. Has training diverged?")
        return samples

    def tokenize(self, rows: Table) -> list[list[dict[str, list[int]]]]:
        """Returns each row's sequences, with their `input_ids` and `labels`. Most rows have one."""
        sequences: list[list[dict[str, list[int]]]] = self._call("tokenize", _rows_json(rows))
        return sequences

    def count_labels(self, rows: Table) -> int:
        """Returns the number of labels in the rows. With its inverse as `weights`, the loss is the mean."""
        sequences = [sequence for row in self.tokenize(rows) for sequence in row]
        return sum(label != _NO_LABEL for sequence in sequences for label in sequence["labels"])

    def save(self, folder: Text) -> None:
        """Writes the model or adapter as transformers and PEFT load it, with the optimizer's state for `load`."""
        self._call("save", folder=Path(folder).expanduser().absolute())

    def load(self, folder: Text) -> int:
        """Restores the weights and the optimizer that `save` wrote, on any layout. Returns the updates so far."""
        step: int = self._call("load", folder=Path(folder).expanduser().absolute())
        return step
