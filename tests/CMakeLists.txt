# The folders of tests/ mirror those of src/. In the folder of the library NAME, the files *_test.cpp make one GoogleTest
# program, NAME_test. Each *_probe.cpp is a program of its own, through which the Python tests compare a library with an
# outside oracle. Each *_shim.cpp is a shared library that stands in for a driver or a system call.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
add_compile_options(-O1)

if(NOT BRAID_ONEDNN)
  list(REMOVE_ITEM folders backend/kernels engine)
endif()
foreach(folder ${folders})
  cmake_path(GET folder FILENAME library)
  file(GLOB tests CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(tests)
    add_executable(${library}_test ${tests})
    target_link_libraries(${library}_test PRIVATE braid_${library} GTest::gtest_main GTest::gmock)
    target_include_directories(${library}_test PRIVATE ${PROJECT_SOURCE_DIR})
  endif()
  file(GLOB probes CONFIGURE_DEPENDS ${folder}/*_probe.cpp)
  foreach(probe ${probes})
    cmake_path(GET probe STEM name)
    add_executable(${name} ${probe})
    target_link_libraries(${name} PRIVATE braid_${library})
  endforeach()
  file(GLOB shims CONFIGURE_DEPENDS ${folder}/*_shim.cpp)
  foreach(shim ${shims})
    cmake_path(GET shim STEM name)
    add_library(${name} MODULE ${shim})
  endforeach()
endforeach()
add_subdirectory(fuzz)

if(NOT BRAID_ENGINE)
  return()
endif()

# The tests of the kernel table run on whichever subjects a program is linked with.
file(GLOB table_tests CONFIGURE_DEPENDS backend/ops/table/*_test.cpp)
add_library(table_tests OBJECT ${table_tests})
target_link_libraries(table_tests PUBLIC braid_ops GTest::gtest_main)
target_include_directories(table_tests PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(ops_test PRIVATE table_tests)
target_sources(ops_test PRIVATE backend/ops/real_subjects.cpp)

if(BRAID_CUDNN)
  add_subdirectory(null_gpu)
endif()

# In a CUDA build, the kernels' names are taken by the real ones. It has its own sanitizers.
if(NOT BRAID_CUDA AND NOT BRAID_SANITIZE)
  add_executable(emulator_test emulator/fibers.cpp emulator/emulator_test.cpp)
  target_link_libraries(emulator_test PRIVATE table_tests -fsanitize=address,undefined)
  set_target_properties(emulator_test PROPERTIES UNITY_BUILD OFF)
  set_source_files_properties(emulator/fibers.cpp PROPERTIES COMPILE_OPTIONS -fcf-protection=none)
  set_source_files_properties(emulator/emulator_test.cpp PROPERTIES COMPILE_OPTIONS
    "-fsanitize=address,undefined;-fno-sanitize-recover=all;-fno-strict-aliasing;-Wno-unknown-pragmas")
endif()
