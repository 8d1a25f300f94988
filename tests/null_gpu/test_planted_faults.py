"""The null GPU detects injected faults. test_memory.py also injects a CUDA graph memory leak."""

import pytest

from tests.support.programs import braid

pytestmark = pytest.mark.filterwarnings("ignore:.*(FAILED ITS CHECK|CANNOT BE REPLAYED)")


def test_a_host_read_of_device_memory_is_caught(job, card):
    said = braid("train", **job, max_restarts=0, status=1, env=card.variables("host_read")).stderr
    assert card.faults == ["the host touched device memory"] and "braid_reached_point" in said


def test_a_wait_inside_a_capture_is_caught(grpo, card):
    said = braid("train", **grpo, env=card.variables("capture_wait")).stderr
    assert card.faults == ["cudaStreamSynchronize was called inside a capture"]
    assert said.count("CUDA GRAPHS CANNOT BE REPLAYED") == 1 and "Wrote the adapter" in said
