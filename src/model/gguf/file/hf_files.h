#pragma once

#include <map>

#include "base/files.h"

// A GGUF file's header stands for the small files of a model's folder: its config, tokenizer and chat template.
namespace braid::gguf {

// Returns the text of those files, by their paths in the folder.
std::map<std::string, std::string> hf_files(const File& file);

// Returns a folder in Braid's cache that has them, and writes it if it is not there.
Path folder_of_hf_files(const Path& path);

}  // namespace braid::gguf
