channels:
  - conda-forge
dependencies:
  - rattler-build=0.*
