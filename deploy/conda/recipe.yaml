# `./dev package` builds this with rattler-build. It is for CPUs, and has the versions of env/build.yml.
package:
  name: braid
  version: 0.1.0

source:
  git: ${{ env.get("BRAID_GIT") }}

build:
  script:
    - >
      cmake -S . -B out -G Ninja ${CMAKE_ARGS} -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX"
      -DBRAID_CUDA=OFF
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
  host:
    - libtorch 2.14.* cpu_*
    - onednn 3.13.* omp_*
    - libhwy 1.4.*
    - gperftools 2.*
    - pcre2 10.*
    - libutf8proc 2.*
    - nlohmann_json 3.12.*
    - yaml-cpp 0.8.*
    - libarrow >=21
    - libparquet >=21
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

tests:
  - script:
      - braid --version
      - braid plan --recipe smollm2-135m-lora

about:
  summary: Fine-tunes Hugging Face language models from one native program
  license: Apache-2.0
  license_file: LICENSE
