# For the slow tests of the manifests in deploy/: the control plane, and the master that DLRover's operator starts.
channels:
  - conda-forge
dependencies:
  - kubernetes-server=1.34.*
  - kubernetes-client=1.34.*
  - etcd=3.*
  - openssl=3.*
  - python=3.12.*
  - pip
  - pip:
      - dlrover[k8s]==0.6.1
      # The master fails with the newest client, whose deserialize() takes another argument.
      - kubernetes==34.*
      - protobuf
