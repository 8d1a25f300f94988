#pragma once

#include "backend/ops/recurrent_spans.h"

// The scans of linear attention, over packed sequences. Each value head has an fp32 state S of [key size, value size],
// which starts as zeros in each sequence. ScanRule says how a token changes it.
namespace braid::ops {

// A scan's inputs, or their gradients.
struct ScanTensors {
  Tensor q;  // this and k are [tokens, key heads, key size]; neighbouring value heads share a key head
  Tensor k;
  Tensor v;           // [tokens, value heads, value size]
  Tensor log_decays;  // this and the strengths are [tokens, value heads], in fp32
  Tensor strengths;
};

struct ScanSettings {
  ScanRule rule;
  double scale;  // of q
  RecurrentSpans spans;
};

// In generation, `cached_states` is [slots, value heads, key size x value size], in fp32.
Tensor scan(Context& context, const ScanTensors& inputs, const ScanSettings& settings,
            const Tensor& cached_states = {});

ScanTensors scan_backward(Context& context, const ScanTensors& inputs, const ScanSettings& settings,
                          const Tensor& out_gradient);

// What a layer's projection gives each token and value head, and the two weights of each head.
struct StepSizeInputs {
  Tensor step_logits;      // the step size is softplus(logit + bias)
  Tensor strength_logits;  // the strength is their sigmoid; without them, it is the step size
  Tensor bias;
  Tensor log_rates;  // the log-decay is -exp(log rate) x step size
};

// Returns the log-decays and the strengths.
ScanTensors scan_gates(Context& context, const StepSizeInputs& inputs);
// Takes the gradients of those two. Overwrites the logits of `gradients`, and adds to its weights if they are defined.
void scan_gates_backward(Context& context, const StepSizeInputs& inputs, const ScanTensors& gate_gradients,
                         const StepSizeInputs& gradients);

// Adds x to `out`, with each head multiplied by its weight.
void add_scaled_heads(Context& context, const Tensor& x, const Tensor& weights, const Tensor& out);
// Adds to `sums` the dot product of each head of a with that of b, summed over the tokens.
void add_head_products(Context& context, const Tensor& a, const Tensor& b, const Tensor& sums);

}  // namespace braid::ops
