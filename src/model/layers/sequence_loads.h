#pragma once

#include "backend/ops/routing.h"
#include "model/layers/layer.h"

// Routing counts per sequence, even when sequence parallelism splits its tokens. All ranks of the sequence-parallel
// group must make the same calls.
namespace braid::nn {

// How often each sequence of a batch chose each expert. A prefix counts in every sequence that continues it.
class SequenceLoads {
 public:
  SequenceLoads(const Pass& pass, const RoutingRule& rule, const Tensor& chosen);

  // Returns [tokens, experts], the load-balancing loss's factor for each probability: the number of experts times that
  // expert's fraction of the choices, summed over the sequences that contain the token.
  Tensor load_factors() const;
  // Returns [tokens, 1]: how many sequences contain each token.
  Tensor repeats() const;
  // Adds this rank's counts to one row of RoutingTally::loads.
  void add_to(const Tensor& loads, const Tensor& kept) const;

 private:
  const Pass& pass_;
  const RoutingRule& rule_;
  int64_t depth_ = 1;
  // `depth_` entries for each sequence: its own segment, those of its prefixes, and then -1.
  std::vector<int64_t> segments_;
  Tensor segment_of_token_;
  Tensor counts_;  // covers only this rank's tokens
};

// Returns `chosen` with the choices dropped that exceed an expert's capacity for their sequence. No segment may have a
// prefix.
Tensor within_capacities(const Pass& pass, const RoutingRule& rule, double factor, const Tensor& chosen,
                         const Tensor& probabilities);

}  // namespace braid::nn
