if(BRAID_ONEDNN)
  add_executable(gemm_rate gemm_rate.cpp)
  target_link_libraries(gemm_rate PRIVATE braid_kernels)
endif()
