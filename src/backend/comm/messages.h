#pragma once

#include <span>

#include "backend/comm/comm.h"
#include "base/json_fwd.h"

// Small values, passed through the group's first rank. Numbers keep their bits, NaN included.
namespace braid::comm {

// On the first rank, an array of every rank's value. Null on the others.
Json gather(Comm& comm, const Json& value);

// The first rank's value.
Json broadcast(Comm& comm, const Json& value);

Json all_gather(Comm& comm, const Json& value);
void barrier(Comm& comm);
bool on_any_rank(Comm& comm, bool condition);

// Added in the order of the ranks.
std::vector<double> sum_over_ranks(Comm& comm, std::vector<double> values);
// For too many values to pass through one rank.
void sum_in_place(Comm& comm, std::span<float> values);

}  // namespace braid::comm
