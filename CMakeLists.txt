cmake_minimum_required(VERSION 3.25)
project(braid VERSION 0.1.0 LANGUAGES CXX)

option(BRAID_ENGINE "Build the folders that need LibTorch; without them, braid only downloads and inspects data" ON)
option(BRAID_TESTS "Build the tests and benchmark programs" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# A folder is one translation unit. Most of a small file's cost is ATen's and the JSON library's templates, and so the
# build and clang-tidy take a third of the time.
option(CMAKE_UNITY_BUILD "Compile each folder as one file; turn it off for an editor's compile_commands.json" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)

include(cmake/folders.cmake)
find_package(PkgConfig REQUIRED)

set(folders core config hub text data kernels schedule launch)
if(BRAID_ENGINE)
  include(cmake/libtorch.cmake)
  list(APPEND folders ops comm nn models state runtime pretrained generate train doctor)
endif()
foreach(folder ${folders})
  add_subdirectory(src/${folder})
endforeach()
add_subdirectory(src/cli)

if(BRAID_TESTS)
  find_package(GTest REQUIRED)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
