find_package(yaml-cpp 0.8 REQUIRED)
braid_folder(config USES base PRIVATE yaml-cpp::yaml-cpp)
braid_embed_folder(braid_config recipe_files.inc ${PROJECT_SOURCE_DIR}/recipes *.yaml *.json)
