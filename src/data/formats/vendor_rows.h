#pragma once

#include "base/json_fwd.h"

namespace braid::data {

// Rewrites a row of Gemini's, Bedrock's, SQuAD's or verl's format with the usual fields, and leaves any other as it is.
// With `for_rewards`, the columns that a reward may read are kept too.
void to_usual_fields(Json& row, bool for_rewards);

}  // namespace braid::data
