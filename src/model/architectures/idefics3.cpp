#include "base/json.h"
#include "model/specs/decoder.h"
#include "model/specs/tower_config.h"

// Idefics3, which SmolVLM is too: Llama behind a SigLIP tower. Neighbouring patches are put side by side, which its
// authors call a pixel shuffle, and projected to one token.
namespace braid::model {

extern const Architecture kLlama;

namespace {

TowerSpec describe_tower(ConfigReader& config, const ModelConfig& model) {
  const Json fields = vision_config(config, R"({"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32})");
  ConfigReader vision(fields, config.origin() + ": vision_config");
  TowerSpec tower{.processor = ProcessorKind::idefics3,
                  .image_token = config.count("image_token_id", 128257, 0),
                  .merge_side = config.count("scale_factor", 2)};
  const int64_t width = add_siglip(tower, vision, "model.vision_model", PositionsStep::bucketed);
  if (tower.view_side % tower.token_side() != 0)
    config.refuse("scale_factor", "it must divide the patches along a side of the tower's images");
  const int64_t merged = width * tower.merge_side * tower.merge_side;
  tower.steps.push_back({MergeStep()});
  tower.steps.push_back({LinearStep{"model.connector.modality_projection.proj", merged, model.hidden, false}});
  return tower;
}

}  // namespace

extern const Architecture kIdefics3{
    .model_type = "idefics3",
    .class_name = "Idefics3ForConditionalGeneration",
    .text = &kLlama,
    .text_module = "model.text_model",
    .towers = {"vision_model", "connector"},
    .vision_modules = {"vision_model", "connector"},
    .describe_tower = describe_tower,
};

}  // namespace braid::model
