braid_folder(rows USES core hub)
target_compile_definitions(braid_rows PRIVATE BRAID_BUILT_IN="${PROJECT_BINARY_DIR}/bin")
