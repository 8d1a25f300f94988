find_package(CLI11 2.3 REQUIRED)
add_executable(braid main.cpp arguments.cpp completion.cpp data.cpp download.cpp examples.cpp hidden_key.cpp init.cpp
                     recipes.cpp report.cpp version.cpp ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
target_link_libraries(braid PRIVATE braid_source braid_launch braid_report CLI11::CLI11)
set_target_properties(braid PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
braid_embed_folder(braid example_files.inc ${PROJECT_SOURCE_DIR}/examples *.yaml *.jsonl *.py *.ipynb)
if(BRAID_ARROW)
  add_dependencies(braid braid-convert)
endif()

if(BRAID_ENGINE)
  target_sources(braid PRIVATE train.cpp plan.cpp config.cpp measure.cpp eval.cpp merge.cpp export.cpp doctor.cpp
                              export_folder.cpp generate.cpp chat.cpp serve.cpp printed_answer.cpp stages.cpp
                              hardware.cpp worker.cpp launch_commands.cpp session.cpp upload.cpp sweep.cpp
                              sweep_grid.cpp sweep_result.cpp)
  target_link_libraries(braid PRIVATE braid_train braid_remote braid_doctor braid_gguf braid_serve)
  target_compile_definitions(braid PRIVATE BRAID_ENGINE)
endif()

# For --version.
add_custom_target(commit BYPRODUCTS commit.cpp COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}
  -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/commit.cpp -P ${PROJECT_SOURCE_DIR}/cmake/commit.cmake)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/commit.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(switches ENGINE ONEDNN CUDA CUDNN URING HUB ARROW)
set(names "cpu, gloo" onednn "cuda, nccl" cudnn io_uring hub arrow)
foreach(switch name IN ZIP_LISTS switches names)
  if(BRAID_${switch} AND (BRAID_ENGINE OR NOT switch STREQUAL ONEDNN))
    list(APPEND back_ends ${name})
  endif()
endforeach()
list(JOIN back_ends ", " back_ends)
target_compile_definitions(braid PRIVATE BRAID_VERSION="${PROJECT_VERSION}" "BRAID_BACK_ENDS=\"${back_ends}\"")
