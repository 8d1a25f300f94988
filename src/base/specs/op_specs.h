#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

// The values that say what an op computes. An architecture sets them, and they pass unchanged through the layers to
// the kernels.
namespace braid {

// Which GEMMs a run asks to have in fewer bits than its precision.
enum class LossyGemm {
  none,
  fp8,            // the blocks' forward products and input gradients
  int8_backward,  // the input gradients of frozen matrices
  int8,           // and their forward products
};

// An MLP's activation. Most apply to a gate projection, and multiply the up projection.
struct Activation {
  enum Kind {
    silu,
    gelu_tanh,
    squared_relu,
    ungated_gelu_tanh,
    // gpt-oss's (up + 1) gate sigmoid(alpha gate), with the gate clamped from above and the up projection on both
    // sides. Its gates and up projections alternate, where the others have all the gates first.
    clamped_swiglu,
  };

  // NOLINTNEXTLINE(google-explicit-constructor): most activations are only their kind.
  constexpr Activation(Kind of_kind = silu, float its_alpha = 0, float its_limit = 0)
      : kind(of_kind), alpha(its_alpha), limit(its_limit) {}

  constexpr bool alternates() const { return kind == clamped_swiglu; }
  constexpr bool operator==(const Activation&) const = default;

  Kind kind;
  float alpha;
  float limit;
};

// An activation with no gate applies to the up projection itself.
constexpr int64_t projections_into(Activation activation) {
  return activation == Activation::squared_relu || activation == Activation::ungated_gelu_tanh ? 1 : 2;
}

// What a gate passes through before it multiplies a value.
enum class Gate { linear, sigmoid, silu, gelu_tanh };

constexpr int64_t kMostTaps = 8;  // of a causal convolution

// How a scan's state S changes with each token, whose output is then S^T q. S first decays, and then gains k u^T.
enum class ScanRule {
  delta,     // the gated delta rule: u = strength (v - S^T k)
  additive,  // Mamba-2's: u = strength v
};

// Which keys of its sequence a query sees: those up to its own, also the rest of its image, or all.
enum class Sight { causal, whole_images, all };

// How attention turns queries and keys into scores.
struct AttentionScores {
  int64_t window = 0;             // how many keys a query sees, its own included; 0 for all
  std::optional<double> scale{};  // unset for 1 / sqrt(head size)
  double softcap = 0;             // if not 0, a score becomes softcap * tanh(score / softcap)
  Sight sight = Sight::causal;

  float scale_for(int64_t head_size) const {
    return scale ? static_cast<float>(*scale) : 1 / std::sqrt(static_cast<float>(head_size));
  }
  double divisor_for(int64_t head_size) const { return scale ? 1 / *scale : std::sqrt(head_size); }
  bool operator==(const AttentionScores&) const = default;
};

// RoPE rotates as many pairs of a head's first elements as there are frequencies, and leaves the rest as they are.
struct RopeFrequencies {
  std::vector<float> radians_per_token;
  float amplitude = 1;  // the attention factor of YaRN and LongRoPE
  // LongRoPE: every token of a sequence of more than `long_after` tokens uses these frequencies instead.
  std::vector<float> long_radians_per_token{};
  int64_t long_after = 0;
  // If not 0, the amplitude at a position is also multiplied by 1 + growth ln(1 + floor(position / growth_period)).
  float growth = 0;
  int64_t growth_period = 0;
  // If not empty, a position has three axes (time, row and column), and this says which one each frequency turns by.
  std::vector<int64_t> axes{};

  int64_t rotated_size() const { return 2 * std::ssize(radians_per_token); }
  bool depends_on_length() const { return !long_radians_per_token.empty(); }
  bool operator==(const RopeFrequencies&) const = default;
};

// How an MoE router chooses experts and weighs them.
struct RoutingRule {
  int64_t experts = 0;
  int64_t chosen = 0;       // experts per token (top-k)
  bool sigmoid = false;     // scores come from a sigmoid instead of a softmax
  bool normalised = false;  // a token's routing weights add up to `scale`
  double scale = 1;
  double sum_epsilon = 0;  // added to the sum that normalises them
  // Group-limited routing: the experts form `groups` contiguous groups, and a token chooses only within the
  // `chosen_groups` whose top two scores have the highest sum.
  int64_t groups = 1;
  int64_t chosen_groups = 1;

  bool operator==(const RoutingRule&) const = default;
};

}  // namespace braid
