#pragma once

#include <map>

#include "backend/comm/comm.h"
#include "data/dataset.h"

namespace braid::train {

// The negative log-prob of some labels, or the loss of some pairs.
struct LossSum {
  double sum = 0;
  int64_t labels = 0;

  double mean() const { return sum / static_cast<double>(labels); }
  Json to_json() const;  // loss, perplexity and label_tokens
};

// A loss for each of a dataset's sources. With only one source it stays empty.
class SourceLosses {
 public:
  // It must outlive this.
  explicit SourceLosses(const data::Dataset& dataset);

  void add(int64_t row, LossSum loss);
  // Every rank calls this, and gets what all have added.
  void join(comm::Comm& everyone);

  // By name, of those that had any.
  std::map<std::string, LossSum> sums() const;
  void add_to(Json& figures) const;

 private:
  const data::Dataset* dataset_;
  std::vector<double> totals_;  // each source's sum and count
};

}  // namespace braid::train
