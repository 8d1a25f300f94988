#pragma once

#include "inference/generate/generator.h"
#include "inference/generate/questions.h"

namespace braid::cli {

// Generates a completion and prints it token by token. It ends early if `interrupted` is set.
inference::GeneratedText print_answer(inference::Generator& generator, inference::Request request,
                                      std::shared_ptr<const std::atomic<bool>> interrupted = nullptr);

// Prints and flushes `text`. Throws a RunError if standard output cannot be written.
void print_now(std::string_view text);

}  // namespace braid::cli
