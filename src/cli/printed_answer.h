#pragma once

#include "inference/generate/generator.h"
#include "inference/generate/questions.h"

namespace braid::cli {

// Prints the answer as it comes. It ends early if `interrupted` is set.
inference::WholeAnswer print_answer(inference::Generator& generator, inference::Request request,
                                    std::shared_ptr<const std::atomic<bool>> interrupted = nullptr);

// A RunError if standard output cannot take it.
void print_now(std::string_view text);

}  // namespace braid::cli
