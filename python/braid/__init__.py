"""Fine-tunes Hugging Face language models. The work is done in worker processes, so this package imports no torch.

See docs/python.md.
"""

from braid._commands import Run, evaluate, export, generate, merge, plan, train
from braid._errors import InputError, RunError
from braid._program import InstallError
from braid._session import ForwardResult, Sample, Session, StepResult

__all__ = [
    "ForwardResult",
    "InputError",
    "InstallError",
    "Run",
    "RunError",
    "Sample",
    "Session",
    "StepResult",
    "evaluate",
    "export",
    "generate",
    "merge",
    "plan",
    "train",
]
