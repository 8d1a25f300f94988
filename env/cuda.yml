# build.yml for NVIDIA GPUs. conda-forge has no later LibTorch for CUDA.
channels:
  - conda-forge
dependencies:
  - gxx=15.*
  - cmake>=3.25
  - ninja
  - ccache
  - mold
  - pkg-config
  - libtorch=2.10.*=cuda130_*
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-nvrtc-dev
  - cuda-driver-dev
  - libcublas-dev
  - libcusparse-dev
  - libcusolver-dev
  - libcudnn-dev
  - onednn=3.*=omp_*
  - libhwy=1.4.*
  - gperftools=2.*
  - pcre2=10.*
  - libutf8proc=2.*
  - libjpeg-turbo=3.*
  - libpng=1.6.*
  - libwebp-base=1.*
  - libexif=0.6.*
  - openssl=3.*
  - nlohmann_json=3.12.*
  - yaml-cpp=0.8.*
  - libparquet>=21
  - libzip=1.*
  - pugixml=1.*
  # For ggml. The release in build.yml needs a later MKL than this LibTorch.
  - llama.cpp=*=cpu_*
  - xxhash=0.8.*
  - libcurl=8.*
  - cpp-httplib=0.43.*
  - libhwloc=2.*
  - liburing=2.*
  - cli11=2.*
  - fmt=12.*
  - gtest=1.17.*
  # Only for cuDNN's C++ headers, which NVIDIA ships in this wheel.
  - python=3.13.*
  - pip
  - pip:
      - nvidia-cudnn-frontend==1.18.0
