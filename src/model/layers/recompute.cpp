#include "model/layers/recompute.h"

#include <ranges>

namespace braid::nn {

NamedTensors Recompute::forward(const Pass& pass, const NamedTensors& inputs) const {
  SavedTensors discarded = SavedTensors::discarding();
  SavedTensors recorded;
  Pass first_pass = pass.with_saved(discarded);
  first_pass.recomputation = {Recomputation::first_run, &recorded};
  NamedTensors outputs = inner_.forward(first_pass, inputs);
  // Saved in reverse, the results pop in the order in which they were recorded.
  for (const auto& [name, result] : recorded.entries() | std::views::reverse) pass.saved.push(name, result);
  for (const ActivationSpec& input : inputs_) pass.saved.push(input.name, inputs.at(input.name));
  return outputs;
}

NamedTensors Recompute::backward(const Pass& pass, const NamedTensors& gradients) const {
  SavedTensors rebuilt;
  Pass second_pass = pass.with_saved(rebuilt);
  second_pass.recomputation = {Recomputation::second_run, &pass.saved};
  inner_.forward(second_pass.with_only_saving(true), pop_inputs(pass));
  NamedTensors input_gradients = inner_.backward(second_pass, gradients);
  rebuilt.expect_all_used();
  return input_gradients;
}

NamedTensors Recompute::pop_inputs(const Pass& pass) const {
  NamedTensors inputs;
  for (const ActivationSpec& input : inputs_ | std::views::reverse) inputs[input.name] = pass.saved.pop(input.name);
  return inputs;
}

}  // namespace braid::nn
