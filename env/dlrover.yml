# For the slow test under dlrover-run, which needs an older Python and torch than the other tools.
channels:
  - conda-forge
dependencies:
  - python=3.12.*
  - pytorch=2.8.*=cpu_*
  - pip
  - pip:
      - dlrover[k8s]==0.6.1
      - protobuf
      # DLRover's master crashes with version 37.
      - kubernetes==34.*
