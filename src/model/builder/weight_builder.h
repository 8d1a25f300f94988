#pragma once

#include "model/builder/group_layout.h"
#include "model/builder/tuning.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/rms_norm.h"
#include "model/layers/token_rows.h"
#include "model/specs/model_config.h"

namespace braid::model {

// One module of a linear layer.
struct Projection {
  std::string module;
  int64_t outputs;
  bool may_quantise = true;
};

// Returns a projection of each size, under `parent`. If there is only one name, it holds all the outputs.
std::vector<Projection> projections_of(const std::string& parent, const std::vector<std::string>& names,
                                       const std::vector<int64_t>& sizes);

// Builds the parts of layers that have weights, and adds their tensors to the layout's current unit. Weight fusion,
// freezing, quantisation and LoRA all happen here, so every layer has them.
class WeightBuilder {
 public:
  WeightBuilder(const ModelConfig& model, const Tuning& trained, GroupLayout& groups)
      : config(model), tuning(trained), layout(groups) {}

  GroupLayout::Role role(const std::string& module) const;
  bool adapts(const std::string& module) const { return tuning.adapter && tuning.adapter->adapts(module); }

  nn::RmsNorm norm(const std::string& parent, const NormSpec& spec, int64_t size);
  // Returns one layer for several projections of the same input.
  nn::Linear linear(const std::vector<Projection>& projections, int64_t inputs, bool bias);
  std::unique_ptr<nn::GatedMlp> gated_mlp(const std::string& module, const MlpSpec& spec);
  // Returns the rows of an embedding or head that the adapter trains, which may be none.
  nn::TokenRows token_rows(const std::string& module, const nn::Param& table);

  const ModelConfig& config;
  const Tuning& tuning;
  GroupLayout& layout;

 private:
  void add_adapters(nn::Linear& linear, const AdapterConfig& adapter, const std::string& prefix,
                    const std::vector<Projection>& projections, int64_t inputs);
};

}  // namespace braid::model
