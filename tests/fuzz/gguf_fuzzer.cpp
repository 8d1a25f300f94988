#include "model/gguf/file/hf_files.h"
#include "tests/fuzz/fuzzer.h"

void try_input(std::string_view input) {
  const InputFile file(input);
  require(braid::gguf::hf_files(file.file).contains("tokenizer.json"));
}
