#pragma once

#include "model/layers/patch_layers.h"
#include "model/layers/unit.h"
#include "vision/image_feed.h"

namespace braid::nn {

// A vision tower, with its projector. It follows the embedding, and replaces the rows of the images' tokens with their
// features. So every other unit, and every layout, deals only with tokens.
//
// Each view is computed alone. Its features then do not depend on the batch, and memory does not grow with the images.
// For the same reason nothing is saved: backward computes each view again.
class Tower final : public Unit {
 public:
  NamedTensors forward(const Pass& pass, const NamedTensors& inputs) const override;
  NamedTensors backward(const Pass& pass, const NamedTensors& gradients) const override;

  model::TowerSpec spec;
  std::vector<std::unique_ptr<Layer>> steps;
  std::vector<std::string> outputs;  // the hidden states, and then DeepStack's, which are zero at the tokens of text
  std::vector<Param> trained;
  std::optional<RopeFrequencies> rope;
  ImageLoad load;
  std::shared_ptr<vision::ImageFeed> feed;

 private:
  PatchGrid grid_of(ops::Context& context, const ImageView& view) const;
  Tensor patches_of(ops::Context& context, const ImageView& view) const;
  // A view's features and their gradients are [outputs, tokens, hidden size].
  Tensor compute(const Pass& pass, const ImageView& view) const;
  Tensor features_of(const Pass& pass, const ImageView& view, int64_t width) const;
  void backward_view(const Pass& pass, const ImageView& view, const Tensor& gradients) const;
  void count_dry_run(const Pass& pass, const std::function<void(const ImageView&)>& run) const;
};

}  // namespace braid::nn
