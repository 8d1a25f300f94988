#pragma once

#include <set>

#include "base/specs/model_spec.h"
#include "model/specs/layer_specs.h"
#include "model/specs/tower_spec.h"

namespace braid::model {

struct Architecture;

inline const std::string kHeadModule = "lm_head";

// What a model computes, as read from its config.json.
struct ModelConfig {
  const Architecture* architecture = nullptr;
  int64_t hidden = 0;
  int64_t vocabulary = 0;

  std::string body_module = "model";  // the parent of the embedding, the blocks and the final norm
  std::string embedding = "embed_tokens";
  double embedding_scale = 1;
  int64_t padding_id = -1;
  int64_t streams = 1;  // residual streams; if there are several, every branch has a hyper-connection
  // If not 0, a second table gives each block an input of this width for each token, which a PerLayerGateSpec reads.
  int64_t per_layer_width = 0;
  int64_t per_layer_vocabulary = 0;
  std::vector<BlockSpec> blocks;
  std::string block_scale;         // if set, the name of a stored number that multiplies each block's output
  std::optional<TowerSpec> tower;  // set only if the vision tower is loaded
  NormSpec final_norm;
  std::optional<HyperConnectionSpec> final_connection{};  // in place of the final norm
  double logit_softcap = 0;                               // if not 0, a logit becomes softcap * tanh(logit / softcap)
  double logit_divisor = 1;
  bool tied = false;

  double init_deviation = 0;
  Shape fp8_block;  // the rows and columns that share a scale, if the stored matrices are fp8
  // Blocks that the files have after the last, for multi-token prediction. They are neither loaded nor exported.
  int64_t prediction_blocks = 0;
  std::vector<std::string> unused_modules;  // the files may have these too
  std::vector<std::string> training_noise;  // the fields that ask for a kind of dropout that is not implemented
  std::set<std::string> fields_read;

  int64_t layers() const { return std::ssize(blocks); }
  std::string embedding_module() const { return body_module + "." + embedding; }
  std::string per_layer_table() const { return body_module + ".embed_tokens_per_layer.weight"; }
  std::string block_module(int64_t layer) const { return body_module + ".layers." + std::to_string(layer); }

  // Returns the model's layers of one kind, in order.
  template <typename Spec>
  std::vector<const Spec*> all() const {
    std::vector<const Spec*> found;
    for (const BlockSpec& block : blocks) {
      for (const ResidualSpec& branch : block) {
        if (const Spec* spec = std::get_if<Spec>(&branch.layer)) found.push_back(spec);
      }
    }
    return found;
  }

  // Returns the first layer of one kind, or null if there is none.
  template <typename Spec>
  const Spec* first() const {
    const std::vector<const Spec*> found = all<Spec>();
    return found.empty() ? nullptr : found.front();
  }
};

}  // namespace braid::model
