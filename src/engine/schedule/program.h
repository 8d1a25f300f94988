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
    // These live from their first write to a release. Of one micro-batch:
    batch,
    activation,           // the input of unit `index`
    activation_gradient,  // its gradient
    saved,                // what unit `index` keeps for backward
    restored,             // the same, back from being offloaded
    // Of group `index`:
    fetched,    // this rank's shard of its offloaded weights, in the type that layers compute in
    node_copy,  // this rank's part of its weights, likewise
    gathered,   // its whole weights, likewise
    unreduced,  // this rank's whole gradients from one backward
    // What the store holds of group `index`:
    weights,
    gradients,
    moments,
    squares,  // the sum of the gradients' squares
    // Of the step:
    norm,
    activation_offload,  // the place `index` for an offloaded stash
  };

  Kind kind;
  int index = 0;
  int instance = 0;  // the micro-batch, or which of a group's whole buffers

  bool transient() const { return kind <= unreduced; }
  // An exchange takes activations to the next stage, and their gradients to the one before.
  int stage_after(int stage, int stages) const { return (stage + (kind == activation ? 1 : stages - 1)) % stages; }
  int stage_before(int stage, int stages) const { return (stage + (kind == activation ? stages - 1 : 1)) % stages; }
  auto operator<=>(const Resource&) const = default;
};

struct Instruction {
  enum Op {
    load,        // puts a micro-batch on the device
    forward,     // of unit `target`
    backward,    // of unit `target`
    exchange,    // sends what it reads to other stages, and at the same time receives what it writes
    gather,      // takes group `target`'s weights one hop from its shards towards the whole
    reduce,      // sums its whole gradients one hop towards its shards
    all_reduce,  // sums a shard's gradients over its replicas, or over the stages that it is tied across
    fetch,       // brings an offloaded stash or shard of weights to the device, or adds offloaded gradients to new ones
    evict,       // offloads a stash, or a shard of gradients. It measures those that are final
    measure,     // sums the squares of a shard's gradients
    clip,        // takes the global norm, and decides the step's scale
    update,      // of group `target`
    update_offloaded,  // updates the offloaded groups that it writes, a slice at a time
    release,           // frees what it writes
  };

  Op op;
  int target = 0;
  int micro_batch = 0;
  std::vector<Resource> reads;
  std::vector<Resource> writes;
  std::optional<Axis> among;  // the ranks that run it together, if it involves others
  bool recompute = false;

  StreamId stream() const {
    if (op == fetch || op == evict) return op == fetch ? StreamId::inbound : StreamId::outbound;
    return among ? stream_of(*among) : StreamId::compute;
  }
  bool in_background() const { return stream() != StreamId::compute; }
  bool moves_saved_tensors() const {
    return (op == fetch && writes[0].kind == Resource::restored) || (op == evict && reads[0].kind == Resource::saved);
  }
  bool runs_unit() const { return op == forward || op == backward; }
  bool reads_from(const Resource& resource) const { return std::ranges::find(reads, resource) != reads.end(); }
  bool writes_to(const Resource& resource) const { return std::ranges::find(writes, resource) != writes.end(); }
};

// Null if there is none.
inline const Resource* find_kind(const std::vector<Resource>& resources, Resource::Kind kind) {
  const auto found = std::ranges::find(resources, kind, &Resource::kind);
  return found == resources.end() ? nullptr : &*found;
}

// A step as data. An instruction can reach nothing but what it declares.
using Program = std::vector<Instruction>;

// For each instruction, the earlier ones on other lanes that it must wait for. Its own lane keeps order by itself.
std::vector<std::vector<int>> waits_of(const Program& program);

// As in "gather model.layers.3".
std::string describe(const Instruction& instruction, const ModelSpec& model);

}  // namespace braid::engine
