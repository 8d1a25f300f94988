#pragma once

#include <algorithm>
#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "core/mesh.h"
#include "core/model_spec.h"

namespace braid {

// Something that an instruction reads or writes.
struct Resource {
  enum Kind {
    // These live from their first write to a release. Of one micro-batch:
    batch,
    activation,           // the input of unit `index`
    activation_gradient,  // its gradient
    stash,                // what unit `index` keeps for backward
    // Of group `index`, whole:
    gathered,   // its weights, in the type that layers compute in
    unreduced,  // this rank's gradients from one backward
    // What the store holds of group `index`:
    weights,
    gradients,
    moments,
    squares,  // the sum of the gradients' squares
    // Of the step:
    norm,
  };

  Kind kind;
  int index = 0;
  int instance = 0;  // the micro-batch, or which of a group's whole buffers

  bool transient() const { return kind <= unreduced; }
  auto operator<=>(const Resource&) const = default;
};

struct Instruction {
  enum Op {
    load,        // puts a micro-batch on the device
    forward,     // of unit `target`
    backward,    // of unit `target`
    gather,      // makes group `target`'s whole weights from its shards
    reduce,      // sums its whole gradients into its shards
    all_reduce,  // sums a shard's gradients over its replicas
    measure,     // sums the squares of a shard's gradients
    clip,        // takes the global norm, and decides the step's scale
    update,      // of group `target`
    release,     // frees what it writes
  };

  Op op;
  int target = 0;
  int micro_batch = 0;
  std::vector<Resource> reads;
  std::vector<Resource> writes;
  std::optional<Axis> among;  // the ranks that run it together, if it is a collective
  bool recompute = false;

  Axis lane() const { return among.value_or(Axis::everyone); }
  bool in_background() const { return lane() != Axis::everyone; }
  bool runs_unit() const { return op == forward || op == backward; }
  bool reads_from(const Resource& resource) const { return std::ranges::find(reads, resource) != reads.end(); }
  bool writes_to(const Resource& resource) const { return std::ranges::find(writes, resource) != writes.end(); }
};

// A step as data. An instruction can reach nothing but what it declares.
using Program = std::vector<Instruction>;

// For each instruction, the earlier ones on other lanes that it must wait for. Its own lane keeps order by itself.
std::vector<std::vector<int>> waits_of(const Program& program);

// As in "gather model.layers.3".
std::string describe(const Instruction& instruction, const ModelSpec& model);

}  // namespace braid
