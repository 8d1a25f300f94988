# pip's torch for CUDA 13, as a rented GPU machine has it, with an older Python and transformers and no TRL. The bundle
# is built against it, and the null GPU and the rehearsal of gpu-check run on it.
channels:
  - conda-forge
dependencies:
  - python=3.12.*
  - pip
  - pip:
      - torch==2.11.0
      - transformers==5.17.0
      - accelerate==1.15.0
      - peft==0.*
      - pytest==9.*
      - pytest-xdist==3.*
