find_package(OpenMP REQUIRED)
find_package(hwy 1.2 REQUIRED)
find_package(dnnl 3 REQUIRED)
braid_folder(kernels USES core PUBLIC OpenMP::OpenMP_CXX hwy::hwy PRIVATE DNNL::dnnl)

# One build of each kernel for AVX-512, AVX2 and the baseline, or for NEON. The targets between them add nothing for
# fp32, and SVE's vectors cannot be held in the arrays that register tiles are written with.
set(unused SSSE3 SSE4 AVX3_DL AVX3_ZEN4 AVX3_SPR AVX10_2 SVE SVE2 SVE_256 SVE2_128)
list(JOIN unused "|HWY_" unused)
target_compile_definitions(braid_kernels PUBLIC "HWY_DISABLED_TARGETS=(HWY_${unused})")
target_compile_options(braid_kernels PRIVATE -O3)
# Highway has each file include itself, once a target.
set_target_properties(braid_kernels PROPERTIES UNITY_BUILD OFF)

# oneDNN's sgemm mallocs its aligned packing buffers at every call. glibc's heap fragments under that and keeps growing.
find_library(TCMALLOC_LIBRARY tcmalloc_minimal)
if(TCMALLOC_LIBRARY)
  target_link_libraries(braid_kernels PUBLIC "-Wl,--push-state,--no-as-needed,${TCMALLOC_LIBRARY},--pop-state")
else()
  message(WARNING "No tcmalloc: on AVX2 CPUs, a run's memory may creep up by some tens of MiB.")
endif()
