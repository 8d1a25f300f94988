#pragma once

#include "core/random.h"
#include "state/stored_tensor.h"

namespace braid {

// A group's flat buffers. Those after the first exist only while it is being trained.
struct ParamGroup {
  GroupSpec spec;
  Tensor weights;
  Tensor gradients;
  Tensor first_moments;
  Tensor second_moments;
};

// One tensor's part of a flat buffer, in its own shape.
Tensor view_of(const TensorSpec& tensor, const Tensor& flat);

class ParamStore {
 public:
  // Reads each tensor that `stored` has, and starts the rest from `seed`. A frozen group keeps the stored type.
  ParamStore(ops::Context& context, const ModelSpec& model, const StoredTensors& stored, RandomKey seed);

  void prepare_to_train(ops::Context& context);

  const std::vector<ParamGroup>& groups() const { return groups_; }
  Tensor weight(const std::string& name) const;

 private:
  std::vector<ParamGroup> groups_;
};

}  // namespace braid
