# The oracle for the Modelfile of a GGUF export.
channels:
  - conda-forge
dependencies:
  - ollama=0.24.*=cpu_*
