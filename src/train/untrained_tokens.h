#pragma once

#include "data/dataset.h"
#include "model/hf/pretrained.h"

// A base model's chat tokens were often never seen in pretraining. Their rows of the embedding and head are then zero,
// or all but equal to each other's. An adapter that left them frozen could not teach the model to end its turn.
namespace braid::train {

// The tokens that the rows teach the model to write, of those that were added to the tokenizer, with their text.
std::map<int32_t, std::string> added_tokens_in_labels(const data::Dataset& rows, const text::Tokenizer& tokenizer);

// Adds those of `taught` that are untrained to the adapter's trainable_token_indices. A run that resumes keeps the
// tokens that it had, which `resumed_run` gives: the record of its checkpoint, or null.
void train_untrained_tokens(model::Pretrained& pretrained, const std::map<int32_t, std::string>& taught,
                            const Json& resumed_run);

}  // namespace braid::train
