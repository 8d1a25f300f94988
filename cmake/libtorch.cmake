# LibTorch from conda-forge, from pytorch.org or inside a pip torch: add its folder to CMAKE_PREFIX_PATH.
#
# Not find_package(Torch), which demands a CUDA toolkit whenever LibTorch was built with one, though Braid calls only
# ATen's device-neutral interface.
find_path(TORCH_INCLUDE_DIR ATen/core/Tensor.h REQUIRED)
find_library(TORCH_LIBRARY torch REQUIRED)
cmake_path(GET TORCH_LIBRARY PARENT_PATH torch_library_dir)

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${TORCH_INCLUDE_DIR})
target_link_directories(libtorch INTERFACE ${torch_library_dir})
# No symbol of libtorch itself is used, but it is what loads the device back ends.
target_link_libraries(libtorch INTERFACE "-Wl,--push-state,--no-as-needed,${TORCH_LIBRARY},--pop-state" torch_cpu c10)
