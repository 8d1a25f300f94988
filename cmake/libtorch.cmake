# LibTorch from conda-forge, from pytorch.org or inside a pip torch: add its folder to CMAKE_PREFIX_PATH.
#
# Not find_package(Torch), which demands a CUDA toolkit whenever LibTorch was built with one, and sets the
# architectures and flags of all CUDA code.
find_path(TORCH_INCLUDE_DIR ATen/core/Tensor.h REQUIRED)
find_library(TORCH_LIBRARY torch REQUIRED)
cmake_path(GET TORCH_LIBRARY PARENT_PATH torch_library_dir)

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${TORCH_INCLUDE_DIR})
target_link_directories(libtorch INTERFACE ${torch_library_dir})
# No symbol of libtorch itself is used, but it is what loads the device back ends. libstdc++ must come before it: pip's
# 2.11 exports a std::filesystem::remove_all of its own, which crashes.
target_link_libraries(libtorch INTERFACE
  "-Wl,--push-state,--no-as-needed,-lstdc++,${TORCH_LIBRARY},--pop-state" torch_cpu c10)
