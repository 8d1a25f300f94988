#pragma once

#include "data/dataset.h"
#include "model/hf/pretrained.h"

// A base model's chat tokens were often never seen in pretraining. Their rows of the embedding and LM head are then
// zero, or nearly equal to each other. An adapter that left them frozen could not teach the model to end its turn.
namespace braid::train {

// Returns the tokenizer's added tokens that occur in the rows' labels, with their text.
std::map<int32_t, std::string> added_tokens_in_labels(const data::Dataset& rows, const text::Tokenizer& tokenizer);

// Adds the untrained tokens among `taught` to the adapter's trainable_token_indices. A resumed run keeps the tokens
// that it had. `resumed_run` is the run record in its checkpoint, or null.
void train_untrained_tokens(model::Pretrained& pretrained, const std::map<int32_t, std::string>& taught,
                            const Json& resumed_run);

}  // namespace braid::train
