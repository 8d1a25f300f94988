#include "state/param_store.h"

#include <ATen/ops/empty.h>

#include "core/error.h"

namespace braid {
namespace {

// fp32 holds any mix of types exactly.
DType frozen_type(const GroupSpec& group, const StoredTensors& stored) {
  std::optional<DType> shared;
  for (const TensorSpec& tensor : group.tensors) {
    const auto found = stored.find(tensor.name);
    if (found == stored.end() || shared.value_or(found->second.dtype()) != found->second.dtype()) return DType::f32;
    shared = found->second.dtype();
  }
  return shared.value_or(DType::f32);
}

// Each element is a function of the seed, the tensor's name and its own index, whoever holds it.
void initialise(const TensorSpec& tensor, RandomKey seed, const Tensor& values) {
  const Init& init = tensor.init;
  if (init.kind == Init::constant) {
    values.fill_(init.scale);
    return;
  }
  const RandomKey key = seed.with(tensor.name);
  for (int64_t begin = 0; begin < tensor.elements(); begin += kStagedElements) {
    const int64_t count = std::min(kStagedElements, tensor.elements() - begin);
    const Tensor staged = at::empty({count}, at::kFloat);
    float* drawn = staged.data_ptr<float>();
#pragma omp parallel for
    for (int64_t i = 0; i < count; ++i) {
      drawn[i] = init.scale * (init.kind == Init::normal ? key.normal(begin + i) : 2 * key.uniform(begin + i) - 1);
    }
    values.view(-1).narrow(0, begin, count).copy_(staged);
  }
  if (init.zero_row >= 0) values[init.zero_row].zero_();
}

}  // namespace

Tensor view_of(const TensorSpec& tensor, const Tensor& flat) {
  return flat.narrow(0, tensor.offset, tensor.elements()).view(tensor.shape);
}

ParamStore::ParamStore(ops::Context& context, const ModelSpec& model, const StoredTensors& stored, RandomKey seed) {
  for (const GroupSpec& spec : model.groups) {
    const DType dtype = spec.trainable ? DType::f32 : frozen_type(spec, stored);
    const ParamGroup& group = groups_.emplace_back(spec, context.zeros({spec.elements}, ops::scalar_type(dtype)));
    for (const TensorSpec& tensor : spec.tensors) {
      const auto found = stored.find(tensor.name);
      if (found == stored.end()) {
        initialise(tensor, seed, view_of(tensor, group.weights));
      } else {
        found->second.read(0, view_of(tensor, group.weights));
      }
    }
  }
}

void ParamStore::prepare_to_train(ops::Context& context) {
  for (ParamGroup& group : groups_) {
    if (!group.spec.trainable) continue;
    // Zeros for the gradients too: nothing ever writes the padding between tensors.
    for (Tensor* buffer : {&group.gradients, &group.first_moments, &group.second_moments}) {
      *buffer = context.zeros({group.spec.elements});
    }
  }
}

Tensor ParamStore::weight(const std::string& name) const {
  for (const ParamGroup& group : groups_) {
    const auto tensor = std::ranges::find(group.spec.tensors, name, &TensorSpec::name);
    if (tensor != group.spec.tensors.end()) return view_of(*tensor, group.weights);
  }
  throw std::logic_error(fmt::format("internal error: the model has no tensor {}", name));
}

}  // namespace braid
