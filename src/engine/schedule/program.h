#pragma once

#include <algorithm>
#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "base/specs/mesh.h"
#include "base/specs/model_spec.h"

namespace braid::engine {

// Something that an instruction reads or writes.
struct Resource {
  enum Kind {
    // Transient kinds live from their first write to a release. These belong to one micro-batch:
    batch,
    activation,           // all the activations that enter unit `index`
    activation_gradient,  // their gradients
    saved,                // the tensors that unit `index` saves for backward
    restored,             // those tensors, fetched back after activation offload
    // These transient kinds belong to parameter group `index`:
    fetched,    // this rank's shard of the offloaded weights, in the compute dtype
    node_copy,  // this rank's secondary (hpZ) partition of the weights, in the compute dtype
    gathered,   // the all-gathered weights, in the compute dtype
    unreduced,  // this rank's unsharded gradients from one backward
    // These are the persistent state of parameter group `index`, in the ParamStore:
    weights,
    gradients,
    moments,
    squares,  // the sum of the squared gradients
    // These belong to the whole step:
    norm,
    activation_offload,  // offload slot `index`, which holds one unit's saved tensors
  };

  Kind kind;
  int index = 0;
  int instance = 0;  // the micro-batch, or which of a group's unsharded buffers this is

  bool transient() const { return kind <= unreduced; }
  // An exchange sends activations to the next stage, and their gradients to the previous one.
  int stage_after(int stage, int stages) const { return (stage + (kind == activation ? 1 : stages - 1)) % stages; }
  int stage_before(int stage, int stages) const { return (stage + (kind == activation ? stages - 1 : 1)) % stages; }
  auto operator<=>(const Resource&) const = default;
};

struct Instruction {
  enum Op {
    load,         // puts a micro-batch on the device
    forward,      // runs the forward of unit `target`
    backward,     // runs the backward of unit `target`
    exchange,     // sends what it reads to other stages, and at the same time receives what it writes
    gather,       // all-gathers group `target`'s weights over one hop (within a node, or between nodes)
    reduce,       // reduce-scatters group `target`'s gradients over one hop
    all_reduce,   // sums a shard's gradients over its replicas, or over the stages that it is tied across
    fetch,        // brings offloaded saved tensors or weights to the device, or adds offloaded gradients to new ones
    evict,        // offloads saved tensors or a gradient shard; for final gradients, also sums their squares
    sum_squares,  // sums the squares of a shard's gradients, for the gradient norm
    clip,         // computes the global gradient norm, which sets the clipping scale
    update,       // runs the optimizer on group `target`
    update_offloaded,  // updates the offloaded groups that it writes, a slice at a time
    release,           // frees what it writes
  };

  Op op;
  int target = 0;
  int micro_batch = 0;
  std::vector<Resource> reads;
  std::vector<Resource> writes;
  std::optional<Axis> among;  // the process group that runs it together, if it involves other ranks
  bool recompute = false;

  StreamId stream() const {
    if (op == fetch) return StreamId::inbound;
    if (op == evict) return StreamId::outbound;
    return among ? stream_of(*among) : StreamId::compute;
  }
  bool in_background() const { return stream() != StreamId::compute; }
  bool moves_saved_tensors() const {
    return (op == fetch && writes[0].kind == Resource::restored) || (op == evict && reads[0].kind == Resource::saved);
  }
  // Whether it fetches offloaded gradients into a new buffer, in place of adding them to one that a backward wrote.
  bool starts_gradient_buffer() const {
    return op == fetch && writes[0].kind == Resource::unreduced && !reads_from(writes[0]);
  }
  bool runs_unit() const { return op == forward || op == backward; }
  bool reads_from(const Resource& resource) const { return std::ranges::find(reads, resource) != reads.end(); }
  bool writes_to(const Resource& resource) const { return std::ranges::find(writes, resource) != writes.end(); }
};

// Returns the first resource of the kind, or null if there is none.
inline const Resource* find_kind(const std::vector<Resource>& resources, Resource::Kind kind) {
  const auto found = std::ranges::find(resources, kind, &Resource::kind);
  return found == resources.end() ? nullptr : &*found;
}

// The place of a backward program among those whose gradients one optimizer step uses.
struct Accumulation {
  bool is_first = true;  // it overwrites the gradients of the previous step
  bool is_last = true;   // it finishes the gradients' reduction, overlapped with its compute
};

// A step, as a list of instructions. An instruction can access only the resources that it declares.
using Program = std::vector<Instruction>;

// For each instruction, returns the earlier ones on other streams that it must wait for. Its own stream already runs in
// order.
std::vector<std::vector<int>> waits_of(const Program& program);

// Returns a label such as "gather model.layers.3".
std::string describe(const Instruction& instruction, const ModelSpec& model);

}  // namespace braid::engine
