#pragma once

#include <array>

#include "base/specs/model_spec.h"
#include "model/specs/layer_specs.h"

// A vision tower, described by values. It is a list of steps that turn the patches of one view of an image into the
// features of the view's tokens. Modules have their full names in transformers.
namespace braid::model {

struct TowerStep;
using TowerSteps = std::vector<TowerStep>;

struct LinearStep {
  std::string module;
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool bias = true;
  // Gemma 4 wraps its linear layers, and the wrapper may clamp the input and the output to stored bounds.
  enum Wrapper { none, plain, clamps } wrapper = none;
};

// A product with a weight that is no linear layer's, so LoRA leaves it alone.
struct ProjectionStep {
  std::string weight;
  Shape shape;  // a convolution's that covers one patch, or [inputs, outputs]
  std::string bias{};
};

struct LayerNormStep {
  std::string module;
  int64_t size = 0;
  double epsilon = 0;
};

struct RmsNormStep {
  NormSpec norm;  // with no module, it has no weight
  int64_t size = 0;
};

// Adds learnt vectors for each patch's place.
struct PositionsStep {
  enum Kind {
    bucketed,      // the table is a square of places, and Idefics3 finds each patch's by rounding down
    interpolated,  // a square too, which is resampled bilinearly to the view
    axes_first,    // [2, places, width]: a vector for the column, and one for the row
    axes_second,   // [places, 2, width]
  };

  std::string table;
  Shape shape;
  Kind kind = interpolated;
};

// Each token's patches become one row: side by side, or as their sum times `factor`.
struct MergeStep {
  std::optional<double> factor{};
};

struct ExactGeluStep {};

// (x - std_bias) * std_scale, with two stored vectors of this module.
struct StandardiseStep {
  std::string module;
  int64_t size = 0;
};

// How a tower's attention rotates a head by its patch's row and column.
enum class PatchRope {
  none,
  rows_then_columns,  // one RoPE on the whole head, whose first frequencies turn by the row
  by_halves,          // the head's first half has a RoPE of the column, and its second half one of the row
};

// Attention between all the patches of a view.
struct AttentionStep {
  std::vector<LinearStep> qkv;  // one that holds all three, or three
  LinearStep out;
  int64_t heads = 0;
  int64_t head_size = 0;
  std::optional<double> scale{};
  std::optional<QkNormSpec> qk_norm{};  // if set, the values get a norm too, with no weight
};

// down(gelu(up(x))) with the tanh approximation, or with a gate, down(gelu(gate(x)) * up(x)).
struct MlpStep {
  std::optional<LinearStep> gate{};
  LinearStep up;
  LinearStep down;
};

struct ResidualStep {
  TowerSteps steps;
};

// DeepStack: the nth of these makes features of its own, which are added after the decoder's nth block.
struct DeepStackStep {
  TowerSteps steps;
};

struct TowerStep {
  std::variant<LinearStep, ProjectionStep, LayerNormStep, RmsNormStep, PositionsStep, MergeStep, ExactGeluStep,
               StandardiseStep, AttentionStep, MlpStep, ResidualStep, DeepStackStep>
      kind;
};

// Whose image processor resizes the images, and writes them into the prompt.
enum class ProcessorKind { idefics3, qwen, gemma3, gemma4 };

struct TowerSpec {
  ProcessorKind processor = ProcessorKind::idefics3;
  int64_t image_token = 0;  // the processor repeats it once for each of a view's tokens
  int64_t start_token = 0;  // Gemma's processors put these two around it
  int64_t end_token = 0;

  int64_t patch_side = 0;  // in pixels
  int64_t merge_side = 1;  // a token stands for a square of patches with this side
  int64_t view_side = 0;   // in pixels, if the tower takes only squares of one size
  // A patch is [channel, frame, row, column], with a still image in each frame, or else [row, column, channel].
  int64_t frames = 1;
  bool has_channels_last = false;

  TowerSteps steps{};
  PatchRope rope = PatchRope::none;
  double rope_theta = 0;

  // In the decoder:
  enum Layers { no_layers, sliding_layers, all_layers };
  Layers seeing_whole_images = no_layers;                 // where a view's tokens see each other both ways
  std::optional<int64_t> longest_view{};                  // in tokens
  std::optional<std::array<int64_t, 3>> mrope_section{};  // how many frequencies turn by time, row and column

  int64_t token_side() const { return patch_side * merge_side; }
  int64_t deep_stack_count() const {
    return std::ranges::count_if(
        steps, [](const TowerStep& step) { return std::holds_alternative<DeepStackStep>(step.kind); });
  }
};

}  // namespace braid::model
