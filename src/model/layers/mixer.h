#pragma once

#include "model/layers/layer.h"

namespace braid::nn {

// A layer that passes information between the tokens of a sequence, as attention does. Only mixers see the batch's
// segments, shared prefixes and sequence-parallel ranks, and each defines the cache that it keeps in generation. The
// planner, packing and the request scheduler know a mixer only by its spec().
class Mixer : public Layer {
 public:
  virtual MixerSpec spec() const = 0;

 protected:
  // Returns this layer's cache, which is allocated in the first generation pass.
  const Tensor& cache(const Pass& pass) const {
    Tensor& own = pass.decode->of_layer[this];
    if (!own.defined()) own = new_cache(pass.context, pass.decode->capacity);
    return own;
  }

 private:
  // The cache must have the size that spec() gives.
  virtual Tensor new_cache(ops::Context& context, const CacheCapacity& capacity) const = 0;
};

}  // namespace braid::nn
