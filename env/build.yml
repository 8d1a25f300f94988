# What builds and runs Braid. Unpinned, the solver picks an old LibTorch, and nvcc 13 refuses GCC above 15.
channels:
  - conda-forge
dependencies:
  - gxx=15.*
  - cmake>=3.25
  - ninja
  - ccache
  - mold
  - pkg-config
  - libtorch=2.14.*=cpu_*
  - onednn=3.13.*=omp_*
  - libhwy=1.4.*
  - gperftools=2.*
  - pcre2=10.*
  - libutf8proc=2.*
  - nlohmann_json=3.12.*
  - yaml-cpp=0.8.*
  - libparquet>=21
  - libzip=1.*
  - pugixml=1.*
  - llama.cpp=9222=cpu_*
  - xxhash=0.8.*
  - libcurl=8.*
  - cpp-httplib=0.43.*
  - libhwloc=2.*
  - liburing=2.*
  - cli11=2.*
  - fmt=12.*
  - gtest=1.17.*
