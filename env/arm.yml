# Compiles for Arm on x86-64, and runs the result.
channels:
  - conda-forge
dependencies:
  - gxx_linux-aarch64=15.*
  - sysroot_linux-aarch64=2.28
  - qemu-execve-aarch64=10.*
  - pip
