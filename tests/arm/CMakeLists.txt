# The kernels, the ops and their tests, for a cross compiler: see `./dev arm-check`. Of the other libraries they need
# only headers, which are the same on every CPU, and come from HEADERS.
cmake_minimum_required(VERSION 3.25)
project(braid_on_arm LANGUAGES CXX)
set(PROJECT_SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_options(-idirafter ${HEADERS})

set(GOOGLETEST_SOURCE /usr/src/googletest CACHE PATH "As Debian's googletest package has it")
set(BUILD_GMOCK OFF CACHE BOOL "")
add_subdirectory(${GOOGLETEST_SOURCE} googletest)

set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
file(GLOB_RECURSE base ${PROJECT_SOURCE_DIR}/src/base/*.cpp)
add_library(braid_base STATIC ${base})
target_include_directories(braid_base PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(braid_base PUBLIC rt)
target_compile_definitions(braid_base PUBLIC FMT_HEADER_ONLY PRIVATE XXH_STATIC_LINKING_ONLY XXH_IMPLEMENTATION)

include(${PROJECT_SOURCE_DIR}/cmake/folders.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/libtorch.cmake)
foreach(folder disk kernels ops)
  add_subdirectory(${PROJECT_SOURCE_DIR}/src/backend/${folder} ${folder})
endforeach()

file(GLOB_RECURSE tests ${PROJECT_SOURCE_DIR}/tests/backend/ops/*.cpp)
add_executable(ops_test ${tests})
target_include_directories(ops_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(ops_test PRIVATE braid_ops gtest_main)
