#pragma once

#include "model/layers/unit.h"

namespace braid::nn {

// Activation checkpointing: saves the unit's inputs in place of its intermediate tensors, and runs its forward again at
// the start of backward.
class Recompute final : public Unit {
 public:
  // `spec` is the inner unit's, and must outlive the saved tensors, which refer to its names.
  Recompute(const Unit& inner, const UnitSpec& spec) : inner_(inner), inputs_(spec.inputs) {}

  NamedTensors forward(const Pass& pass, const NamedTensors& inputs) const override;
  NamedTensors backward(const Pass& pass, const NamedTensors& gradients) const override;

 private:
  NamedTensors pop_inputs(const Pass& pass) const;

  const Unit& inner_;
  const std::vector<ActivationSpec>& inputs_;
};

}  // namespace braid::nn
