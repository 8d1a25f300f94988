"""Saves cuDNN's description of this GPU. With that file, its frontend can build plans on a machine with no GPU."""

import ctypes
import sys
from pathlib import Path

import torch

# From cudnn_graph.h.
DEVICEPROP_DESCRIPTOR, DEVICE_ID, JSON_REPRESENTATION = 38, 2700, 2702
TYPE_INT32, TYPE_CHAR = 23, 24


def check(status: int) -> None:
    if status != 0:
        sys.exit(f"cuDNN returned status {status}")


def main() -> None:
    torch.zeros(1, device="cuda")
    cudnn = ctypes.CDLL("libcudnn.so.9")
    descriptor, device, size = ctypes.c_void_p(), ctypes.c_int32(0), ctypes.c_int64(0)
    check(cudnn.cudnnBackendCreateDescriptor(DEVICEPROP_DESCRIPTOR, ctypes.byref(descriptor)))
    check(cudnn.cudnnBackendSetAttribute(descriptor, DEVICE_ID, TYPE_INT32, ctypes.c_int64(1), ctypes.byref(device)))
    check(cudnn.cudnnBackendFinalize(descriptor))
    check(cudnn.cudnnBackendGetAttribute(descriptor, JSON_REPRESENTATION, TYPE_CHAR, size, ctypes.byref(size), None))
    text = ctypes.create_string_buffer(size.value)
    check(cudnn.cudnnBackendGetAttribute(descriptor, JSON_REPRESENTATION, TYPE_CHAR, size, ctypes.byref(size), text))
    Path(sys.argv[1]).write_bytes(text.raw)


if __name__ == "__main__":
    main()
