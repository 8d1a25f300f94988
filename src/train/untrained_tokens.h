#pragma once

#include "pretrained/pretrained.h"

namespace braid {

// A base model's chat tokens were often never seen in pretraining. Their rows are then zero, or all but equal to each
// other's, and an adapter that leaves them frozen cannot teach the model to end its turn.
void warn_of_untrained_tokens(const Pretrained& pretrained, const std::map<int32_t, std::string>& answer_ends);

}  // namespace braid
