#pragma once

#include "pretrained/engine.h"

namespace braid {

// The negative log-prob of some labels.
struct LossSum {
  double sum = 0;
  int64_t labels = 0;

  double mean() const { return sum / static_cast<double>(labels); }
  Json to_json() const;  // loss, perplexity and label_tokens
};

struct Evaluation {
  LossSum total;
  std::vector<LossSum> rows;
};

// Every rank calls this, and gets the result for all rows.
Evaluation evaluate(Engine& engine, const Dataset& dataset);

}  // namespace braid
