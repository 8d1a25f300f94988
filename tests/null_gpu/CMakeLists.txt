# The card takes the place of the driver and of NVML, which are loaded by name, and is preloaded over the rest.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
file(GLOB sources CONFIGURE_DEPENDS card/*.cpp)
add_library(null_gpu MODULE ${sources})
target_include_directories(null_gpu PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(null_gpu SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
set_target_properties(null_gpu PROPERTIES UNITY_BUILD OFF)
foreach(name libcuda.so.1 libnvidia-ml.so.1)
  file(CREATE_LINK libnull_gpu.so ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()

add_library(planted_faults MODULE planted_faults.cpp)
target_link_libraries(planted_faults PRIVATE libtorch)
