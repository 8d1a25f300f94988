find_package(CLI11 2.3 REQUIRED)
add_executable(braid main.cpp arguments.cpp data.cpp download.cpp recipes.cpp init.cpp)
target_link_libraries(braid PRIVATE braid_data CLI11::CLI11)
target_compile_definitions(braid PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
set_target_properties(braid PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(BRAID_ENGINE)
  target_sources(braid PRIVATE train.cpp plan.cpp measure.cpp eval.cpp merge.cpp export.cpp doctor.cpp generate.cpp
                              chat.cpp serve.cpp printed_answer.cpp stages.cpp)
  target_link_libraries(braid PRIVATE braid_train braid_doctor braid_gguf braid_serve)
  target_compile_definitions(braid PRIVATE BRAID_ENGINE)
endif()
