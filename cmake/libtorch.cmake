# LibTorch from conda-forge, from pytorch.org or inside a pip torch: add its folder to CMAKE_PREFIX_PATH.
#
# Not find_package(Torch), which demands a CUDA toolkit whenever LibTorch was built with one, and sets the
# architectures and flags of all CUDA code.
find_path(TORCH_INCLUDE_DIR ATen/core/Tensor.h REQUIRED)
find_library(TORCH_LIBRARY torch REQUIRED)
# Earlier releases cannot add a product of 16-bit matrices to an fp32 one, as every weight gradient on a GPU does.
file(GLOB version_headers ${TORCH_INCLUDE_DIR}/torch/headeronly/version.h)
foreach(header ${version_headers})
  file(READ ${header} text)
  string(REGEX MATCH "TORCH_VERSION_MAJOR ([0-9]+).*TORCH_VERSION_MINOR ([0-9]+)" found "${text}")
  set(torch_version ${CMAKE_MATCH_1}.${CMAKE_MATCH_2})
endforeach()
if(NOT torch_version VERSION_GREATER_EQUAL 2.10)
  message(FATAL_ERROR "Braid needs LibTorch 2.10 or later, and the one in ${TORCH_INCLUDE_DIR} is older.")
endif()
cmake_path(GET TORCH_LIBRARY PARENT_PATH torch_library_dir)

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${TORCH_INCLUDE_DIR})
target_link_directories(libtorch INTERFACE ${torch_library_dir})
# No symbol of libtorch itself is used, but it is what loads the device back ends. libstdc++ must come before it: pip's
# 2.11 exports a std::filesystem::remove_all of its own, which crashes.
target_link_libraries(libtorch INTERFACE
  "-Wl,--push-state,--no-as-needed,-lstdc++,${TORCH_LIBRARY},--pop-state" torch_cpu c10)
