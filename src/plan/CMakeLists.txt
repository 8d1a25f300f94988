braid_folder(plan USES engine launch)
target_compile_definitions(braid_plan PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
target_include_directories(braid_plan SYSTEM PRIVATE ${TORCH_INCLUDE_DIR}/torch/csrc/api/include)
