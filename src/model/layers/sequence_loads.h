#pragma once

#include "backend/ops/routing.h"
#include "model/layers/layer.h"

// What routing counts for each sequence, whichever sequence ranks have its tokens. Those ranks make the same calls.
namespace braid::nn {

// How often each sequence of a batch chose each expert. A prefix counts in every sequence that continues it.
class SequenceLoads {
 public:
  SequenceLoads(const Pass& pass, const ops::RoutingRule& rule, const Tensor& chosen);

  // [tokens, experts]: the number of experts times each one's share of the choices, summed over the token's sequences.
  Tensor crowding() const;
  // [tokens, 1]: how many sequences each is in.
  Tensor repeats() const;
  // Adds this rank's part to a row of a RoutingTally's loads.
  void add_to(const Tensor& loads, const Tensor& kept) const;

 private:
  const Pass& pass_;
  const ops::RoutingRule& rule_;
  // Of each sequence: its own segment and its prefix, or -1.
  std::vector<int64_t> segments_;
  Tensor segment_of_token_;
  Tensor counts_;  // of this rank's tokens
};

// `chosen`, without what is over an expert's capacity in its sequence. No segment may have a prefix.
Tensor within_capacities(const Pass& pass, const ops::RoutingRule& rule, double factor, const Tensor& chosen,
                         const Tensor& probabilities);

}  // namespace braid::nn
