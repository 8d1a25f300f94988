# `./dev package` builds this with rattler-build. It is for CPUs, and has the versions of env/build.yml.
package:
  name: braid
  version: 0.1.0

source:
  git: ${{ env.get("BRAID_GIT") }}

build:
  script:
    # rattler-build sets pip up to work offline. XGrammar's source is downloaded through pip, and pinned by its hash.
    - unset PIP_NO_INDEX PIP_NO_DEPENDENCIES PIP_NO_BUILD_ISOLATION
    - PIP="$BUILD_PREFIX/bin/pip" tools/build_xgrammar.sh "$SRC_DIR/xgrammar"
    - >
      cmake -S . -B out -G Ninja ${CMAKE_ARGS} -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX"
      -DBRAID_CUDA=OFF -DXGRAMMAR_LIBRARY="$SRC_DIR/xgrammar/lib/libxgrammar.a"
      -DXGRAMMAR_INCLUDE_DIR="$SRC_DIR/xgrammar/include"
    - cmake --build out --parallel "$CPU_COUNT" --target braid
    - cmake --install out

requirements:
  build:
    - gxx_${{ target_platform }} 15.*
    - sysroot_${{ target_platform }} 2.34.*
    - cmake >=3.25
    - ninja
    - pkg-config
    - git
    - pip
  host:
    - libtorch 2.14.* cpu_*
    - onednn 3.13.* omp_*
    - libhwy 1.4.*
    - gperftools 2.*
    - pcre2 10.*
    - libutf8proc 2.*
    - libjpeg-turbo 3.*
    - libpng 1.6.*
    - libwebp-base 1.*
    - libexif 0.6.*
    - nlohmann_json 3.12.*
    - yaml-cpp 0.8.*
    - libarrow >=21
    - libparquet >=21
    - libzip 1.*
    - pugixml 1.*
    - llama.cpp 9222.* cpu_*
    - xxhash 0.8.*
    - libcurl 8.*
    - openssl 3.*
    - cpp-httplib 0.43.*
    - libhwloc 2.*
    - liburing 2.*
    - cli11 2.*
    - fmt 12.*
  run:
    - libtorch 2.14.* cpu_*
    - onednn 3.13.* omp_*
    - gperftools 2.*
    - llama.cpp 9222.* cpu_*

tests:
  - script:
      - braid --version
      - braid plan --recipe smollm2-135m-lora

about:
  summary: Fine-tunes Hugging Face language models from one native program
  license: Apache-2.0
  license_file: LICENSE
