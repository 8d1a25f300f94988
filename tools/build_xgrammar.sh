#!/usr/bin/env bash
# Builds XGrammar's C++ library, and installs it under PREFIX. No package has a recent one with its headers, so this
# takes the source package through pip. It needs pip, CMake, Ninja and a C++ compiler.
set -euo pipefail

prefix=${1:?usage: build_xgrammar.sh PREFIX}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo 'xgrammar==0.2.9 --hash=sha256:87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90' >"$work/pin.txt"
"${PIP:-pip}" download --quiet --no-deps --no-binary xgrammar --requirement "$work/pin.txt" --dest "$work"
tar -xzf "$work"/xgrammar-*.tar.gz -C "$work" --strip-components 1
mkdir "$work/build"
echo 'set(XGRAMMAR_BUILD_PYTHON_BINDINGS OFF)' >"$work/build/config.cmake"
# Without link-time optimisation, any linker and compiler can use the library.
cmake --log-level=WARNING -S "$work" -B "$work/build" -G Ninja -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_CXX_FLAGS_RELEASE='-O2 -DNDEBUG -fno-lto -Wno-error' -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib
cmake --build "$work/build" --parallel "$(nproc)" --target install
