#pragma once

#include <limits>

#include "data/dataset.h"

namespace braid::data {

// The compute cost of a row: for each token, for each label, and for each query-key pair in attention.
struct RowCost {
  int64_t token = 1;
  int64_t label = 0;
  int64_t pair = 0;
  // A longer row shares no prefix, and so costs all its tokens. See MixerSpec.
  int64_t longest_forked_sequence = std::numeric_limits<int64_t>::max();
  // Whether a shared prefix may continue another. The recurrent layers' kernels fork a sequence only once.
  bool nests_prefixes = true;
  // MoE routers count the experts that every token chooses, so the tokens from a row's last label on are computed too.
  bool needs_whole_rows = false;

  int64_t of(int64_t tokens, int64_t labels) const {
    return token * tokens + label * labels + pair * (tokens * (tokens + 1) / 2);
  }
  int64_t of(const Sample& sample) const { return of(std::ssize(sample.tokens), sample.label_count()); }
};

}  // namespace braid::data
