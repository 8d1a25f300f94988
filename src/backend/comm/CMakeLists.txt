braid_folder(comm USES ops)

# LibTorch ships ProcessGroupGloo.hpp without the Gloo headers that it includes. It needs only a few names from them.
set(gloo_names ${CMAKE_CURRENT_BINARY_DIR}/gloo_names)
foreach(header algorithm.h common/error.h context.h rendezvous/store.h transport/device.h)
  file(CONFIGURE OUTPUT ${gloo_names}/gloo/${header} CONTENT "#include \"backend/comm/gloo_names.h\"\n")
endforeach()
set_source_files_properties(gloo.cpp cuda/nccl.cpp PROPERTIES
  COMPILE_OPTIONS "-isystem${gloo_names};-isystem${TORCH_INCLUDE_DIR}/torch/csrc/api/include"
  COMPILE_DEFINITIONS "USE_C10D_GLOO;USE_C10D_NCCL;USE_DISTRIBUTED")
