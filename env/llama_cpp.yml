# The oracle for GGUF exports. It is built for any x86, so the benchmark compiles its own.
channels:
  - conda-forge
dependencies:
  - llama.cpp=9222=cpu_*
