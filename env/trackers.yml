# The clients that report_to and uploads use, and MLflow's server, for their tests.
channels:
  - conda-forge
dependencies:
  - python=3.13.*
  - pip
  - pip:
      - mlflow==3.19.*
      - wandb==0.32.*
      - huggingface_hub==2.*
