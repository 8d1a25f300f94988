# ggml's quantisers and decoders, from llama.cpp.
find_library(GGML_LIBRARY ggml-base REQUIRED)
find_path(GGML_INCLUDE_DIR ggml.h REQUIRED)
braid_folder(gguf_tensors USES gguf_file architectures builder safetensors PUBLIC ${GGML_LIBRARY})
target_include_directories(braid_gguf_tensors SYSTEM PUBLIC ${GGML_INCLUDE_DIR})
