if(BRAID_ONEDNN)
  add_executable(gemm_rate gemm_rate.cpp)
  target_link_libraries(gemm_rate PRIVATE braid_kernels)
endif()

add_executable(read_rate read_rate.cpp)
target_link_libraries(read_rate PRIVATE braid_kernels)
# It measures this machine, and runs on no other.
target_compile_options(read_rate PRIVATE -march=native)
