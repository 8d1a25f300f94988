# The oracles, the benchmark's peer and the linters. The product needs none of this.
channels:
  - conda-forge
dependencies:
  - python=3.13.*
  - pytorch=2.14.*=cpu_*
  - gperftools=2.*
  - clang-tools=22.*
  - clang=22.*
  - shellcheck=0.11.*
  - ruff=0.16.*
  - mypy=1.*
  - pytest=9.*
  - pip
  - pip:
      - transformers==5.27.1
      - peft==0.22.0
      - trl==1.20.0
      - xxhash==3.*
