# cuda.yml for the wheel, whose LibTorch and NVIDIA libraries come from pip_torch.yml. Everything here must run on the
# glibc that the wheel's tag names.
channels:
  - conda-forge
dependencies:
  - gxx=15.*
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache
  - mold
  - pkg-config
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-driver-dev
  - onednn=3.13.*=omp_*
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
  - libzip=1.*
  - pugixml=1.*
  - llama.cpp=9222=cpu_*
  - xxhash=0.8.*
  - libcurl=8.*
  - zlib
  - cpp-httplib=0.43.*
  - libhwloc=2.*
  - liburing=2.*
  - cli11=2.*
  - fmt=12.*
  - gtest=1.17.*
  - patchelf
  - python=3.13.*
  - pip
  - pip:
      - nvidia-cudnn-frontend==1.18.0
      # Its Arrow is two libraries, where conda-forge's needs dozens.
      - pyarrow==25.0.*
      - auditwheel==6.*
      - hatchling==1.*
