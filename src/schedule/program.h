#pragma once

#include <algorithm>
#include <compare>
#include <vector>

namespace braid {

// Something that an instruction reads or writes.
struct Resource {
  enum Kind {
    // Of one micro-batch. These live from their first write to a release.
    batch,
    activation,           // the input of unit `index`
    activation_gradient,  // its gradient
    stash,                // what unit `index` keeps for backward
    // Of group `index`.
    weights,
    gradients,
    moments,
    squares,  // the sum of the gradients' squares
    // Of the step.
    norm,
  };

  Kind kind;
  int index = 0;
  int micro_batch = 0;

  bool transient() const { return kind <= stash; }
  auto operator<=>(const Resource&) const = default;
};

struct Instruction {
  enum Op {
    load,      // puts a micro-batch on the device
    forward,   // of unit `target`
    backward,  // of unit `target`
    measure,   // sums the squares of group `target`'s gradients
    clip,      // takes the global norm, and decides the step's scale
    update,    // of group `target`
    release,   // frees what it writes
  };

  Op op;
  int target = 0;
  int micro_batch = 0;
  std::vector<Resource> reads;
  std::vector<Resource> writes;

  bool writes_to(const Resource& resource) const { return std::ranges::find(writes, resource) != writes.end(); }
};

// A step as data. An instruction can reach nothing but what it declares.
using Program = std::vector<Instruction>;

}  // namespace braid
