# Only for pip, with which tools/build_xgrammar.sh fetches XGrammar's source.
channels:
  - conda-forge
dependencies:
  - python=3.13.*
  - pip
