#pragma once

#include "model/layers/layer.h"
#include "model/layers/rms_norm.h"
#include "model/specs/tower_spec.h"

// The layers that only vision towers have. Their rows are the patches of one view.
namespace braid::nn {

// Where a view's patches lie. They are ordered by the token that they belong to, and then row by row.
struct PatchGrid {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t of_each_token = 1;
  std::vector<std::array<int64_t, 2>> places{};  // each patch's row and column
  Tensor cos_sin{};
};

struct LayerNorm final : Layer {
  Param scale;
  Param bias;
  double epsilon = 0;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

// A product with a weight of any shape that can be viewed as a matrix.
struct Projection final : Layer {
  Param weight;
  Param bias;
  bool has_inputs_first = false;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

 private:
  Tensor as_inputs_by_outputs(const Tensor& stored) const { return has_inputs_first ? stored : stored.flatten(1).t(); }
};

struct LearntPositions final : Layer {
  Param table;
  model::PositionsStep::Kind kind = model::PositionsStep::interpolated;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;

 private:
  // A patch's vector is a sum of terms, each of which is a row of the table times a weight.
  struct Term {
    std::vector<int64_t> rows;
    std::vector<float> weights{};  // empty if all are 1
  };
  std::vector<Term> terms_of(const PatchGrid& grid) const;
};

struct MergePatches final : Layer {
  std::optional<double> factor;  // if set, a token's patches are summed and scaled, and otherwise put side by side

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

struct ExactGelu final : Layer {
  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

// The stored values of these two have no gradient.
struct Clamp final : Layer {
  Param least;
  Param most;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

struct Standardise final : Layer {
  Param bias;
  Param scale;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

// down(gelu(up(x))), or down(gelu(gate(x)) * up(x)).
struct PatchMlp final : Layer {
  std::unique_ptr<Layer> gate;
  std::unique_ptr<Layer> up;
  std::unique_ptr<Layer> down;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

// x + branch(x).
struct AddsBranch final : Layer {
  std::unique_ptr<Layer> branch;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

// Returns x, and sends branch(x) under `name`.
struct SendsBranch final : Layer {
  std::unique_ptr<Layer> branch;
  std::string name;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

// Adds what a decoder's block receives under `name`.
struct AddsReceived final : Layer {
  std::string name;

  Tensor forward(const Pass& pass, const Tensor& x) const override;
  Tensor backward(const Pass& pass, const Tensor& gradient) const override;
};

}  // namespace braid::nn
