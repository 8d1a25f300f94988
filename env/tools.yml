# The oracles, the benchmark's peers, the launchers and the linters. The product needs none of this.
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
  - pytest-xdist=3.*
  - openmpi=5.*
  - zsh=5.*
  - fish=4.*
  - jsonschema=4.*
  - pip
  - pip:
      - transformers==5.27.1
      - peft==0.22.0
      - trl==1.20.0
      - accelerate==1.16.*
      - deepspeed==0.20.*
      - bitsandbytes==0.*
      - xxhash==3.*
      - openai==3.*
      - tensorboard==2.*
