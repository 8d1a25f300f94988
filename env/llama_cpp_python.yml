# The peer of the generation benchmark. pip compiles it for this CPU, which takes some minutes.
channels:
  - conda-forge
dependencies:
  - python=3.13.*
  - pip
  - pip:
      - --no-binary=llama-cpp-python
      - llama-cpp-python==0.3.38
