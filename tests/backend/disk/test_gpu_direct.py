"""GPUDirect Storage transfers, tested against a mock cuFile library. No GPU is involved."""

import subprocess

from tests.support.programs import BUILD, environment_with


def printed(text, libraries):
    words = [BUILD / "tests" / "gpu_direct_probe", text]
    return subprocess.run(
        words, env=environment_with(dict(LD_LIBRARY_PATH=libraries)), capture_output=True, text=True
    ).stdout


def test_short_transfers_are_continued_and_a_zero_byte_transfer_fails(tmp_path):
    text = " ".join(map(str, range(1000)))
    (tmp_path / "libcufile.so.0").symlink_to(BUILD / "tests" / "libcufile_shim.so")
    assert printed(text, tmp_path) == f"{text}\noffload_dir: cuFileRead failed: it returned 0\n"


def test_a_library_without_its_functions_is_not_cufile(tmp_path):
    (tmp_path / "libcufile.so.0").symlink_to(BUILD / "tests" / "libno_ring_shim.so")
    assert printed("text", tmp_path) == "cuFile is not installed\n"
