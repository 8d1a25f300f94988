// Within a chunk, the recurrence unrolls into matrix products. With S the state before the chunk, and a row of Q, K, V
// and U for each token:
//
//   outputs = from_start Q S + (decays * Q K^T) U
//   next S  = overall S + (to_end K)^T U
//
// Under the additive rule, U = strengths V. Under the delta rule, each u depends on the earlier ones, so U solves the
// triangular system (I + A) U = strengths (V - from_start K S), where A is strengths x decays * K K^T below the
// diagonal.

#include "backend/ops/portable_scan.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_solve_triangular.h>

#include "backend/ops/kernel_views.h"
#include "base/arithmetic.h"

namespace braid::ops {
namespace {

constexpr int64_t kPortableChunk = 64;

// One chunk of all value heads. Its tensors are [heads, tokens, ...], in fp32.
class ScanChunk {
 public:
  ScanChunk(const ScanTensors& inputs, const ScanSettings& settings, const RecurrentSpan& span, int64_t index,
            Tensor state)
      : first_(span.begin + index * kPortableChunk),
        tokens_(std::min(kPortableChunk, span.tokens - index * kPortableChunk)),
        is_delta_(settings.rule == ScanRule::delta),
        scale_(settings.scale),
        state_(std::move(state)) {
    const int64_t group = inputs.v.size(1) / inputs.k.size(1);
    q_ = upcast(part_of(inputs.q)).repeat_interleave(group, 0) * scale_;
    k_ = upcast(part_of(inputs.k)).repeat_interleave(group, 0);
    v_ = upcast(part_of(inputs.v));
    strengths_ = part_of(inputs.strengths).unsqueeze(2);
    const Tensor log_decays = part_of(inputs.log_decays).unsqueeze(2);
    // Each log-decay is summed from its own start. The difference of two running sums would lose the small ones that
    // follow a large one.
    decays_ = log_decays.expand({-1, -1, tokens_}).tril(-1).cumsum(1).exp_().tril_();
    from_start_ = log_decays.cumsum(1).exp_();
    to_end_ = decays_.select(1, -1).unsqueeze(2);
    overall_ = from_start_.narrow(1, -1, 1);
    scores_ = q_.bmm(k_.mT()).mul_(decays_);
    errors_ = is_delta_ ? v_ - from_start_ * k_.bmm(state_) : v_;
    u_ = strengths_ * errors_;
    if (!is_delta_) return;
    key_products_ = k_.bmm(k_.mT()).mul_(decays_).tril_(-1);
    u_ = at::linalg_solve_triangular(strengths_ * key_products_, u_, false, true, true);
  }

  // Returns the chunk's part of a [tokens, heads, ...] tensor, as [heads, tokens, ...].
  Tensor part_of(const Tensor& all) const { return all.narrow(0, first_, tokens_).transpose(0, 1); }

  Tensor outputs() const { return (from_start_ * q_).bmm(state_).baddbmm_(scores_, u_); }
  Tensor next_state() const { return (overall_ * state_).baddbmm_((to_end_ * k_).mT(), u_); }

  // Takes the gradient of the next state, and returns that of the state before the chunk.
  Tensor backward(const Tensor& all_out_gradients, const Tensor& next_gradient, const ScanTensors& gradients) const {
    const Tensor out_gradient = upcast(part_of(all_out_gradients));
    Tensor state_gradient = overall_ * next_gradient;
    Tensor k_gradient = to_end_ * u_.bmm(next_gradient.mT());
    Tensor q_gradient = from_start_ * out_gradient.bmm(state_.mT());
    const Tensor score_gradients = out_gradient.bmm(u_.mT());

    // These are the gradients of the logarithms of `decays` and of `from_start`.
    Tensor of_pairs = score_gradients * scores_;
    of_pairs.select(1, -1).add_((k_gradient * k_).sum(2));
    Tensor of_starts = (q_gradient * q_).sum(2);
    of_starts.select(1, -1).add_((state_gradient * state_).sum({1, 2}));

    const Tensor product_gradients = score_gradients * decays_;
    q_gradient.baddbmm_(product_gradients, k_);
    k_gradient.baddbmm_(product_gradients.mT(), q_);
    state_gradient.baddbmm_((from_start_ * q_).mT(), out_gradient);
    Tensor residual_gradient = (to_end_ * k_).bmm(next_gradient).baddbmm_(scores_.mT(), out_gradient);
    if (is_delta_)
      residual_gradient =
          at::linalg_solve_triangular((strengths_ * key_products_).mT(), residual_gradient, true, true, true);
    Tensor strength_gradients = (residual_gradient * errors_).sum(2);
    const Tensor v_gradient = strengths_ * residual_gradient;

    if (is_delta_) {
      const Tensor of_system = residual_gradient.bmm(u_.mT()).neg_().tril_(-1);
      strength_gradients.add_((of_system * key_products_).sum(2));
      of_pairs.addcmul_(of_system, strengths_ * key_products_);
      const Tensor of_key_products = of_system * strengths_ * decays_;
      const Tensor recall_gradient = -from_start_ * v_gradient;
      const Tensor from_state = recall_gradient.bmm(state_.mT());
      of_starts.add_((from_state * k_).sum(2));
      k_gradient.add_(from_state).baddbmm_(of_key_products + of_key_products.mT(), k_);
      state_gradient.baddbmm_(k_.mT(), recall_gradient);
    }

    // A token's log-decay is a term of the pairs that span it, and of from_start at that token and later ones.
    const auto summed_from_here_on = [](const Tensor& x) { return x.flip(1).cumsum(1).flip(1); };
    part_of(gradients.log_decays)
        .copy_(summed_from_here_on(of_pairs).tril_(-1).sum(2) + summed_from_here_on(of_starts));
    part_of(gradients.strengths).copy_(strength_gradients);
    part_of(gradients.q).copy_(q_gradient.mul_(scale_));
    part_of(gradients.k).copy_(k_gradient);
    part_of(gradients.v).copy_(v_gradient);
    return state_gradient;
  }

 private:
  int64_t first_;
  int64_t tokens_;
  bool is_delta_;
  double scale_;
  Tensor state_;
  Tensor q_, k_, v_, strengths_;
  Tensor decays_;      // from each column's token to each row's, and 0 above the diagonal
  Tensor from_start_;  // the decay from before the chunk to each token
  Tensor to_end_;      // the decay from each token to the chunk's end
  Tensor overall_;
  Tensor scores_, key_products_, errors_, u_;
};

Tensor zero_state(const ScanTensors& inputs) {
  return inputs.strengths.new_zeros({inputs.v.size(1), inputs.k.size(2), inputs.v.size(2)});
}

// Returns the spans that continue the span `prefix`. With -1, those are the spans that start a sequence.
std::vector<int64_t> continuations_of(std::span<const RecurrentSpan> spans, int64_t prefix) {
  std::vector<int64_t> found;
  for (int64_t index = prefix + 1; index < std::ssize(spans); ++index) {
    if (spans[index].prefix == prefix) found.push_back(index);
  }
  return found;
}

struct PortableScan {
  const ScanTensors& inputs;
  const ScanSettings& settings;

  // Scans a span and those that continue it, and returns its final state.
  Tensor forward(int64_t span_index, Tensor state, const Tensor& out) const {
    const RecurrentSpan& span = settings.spans.on_host[span_index];
    for (int64_t index = 0; index < ceil_div(span.tokens, kPortableChunk); ++index) {
      const ScanChunk chunk(inputs, settings, span, index, state);
      chunk.part_of(out).copy_(chunk.outputs());
      state = chunk.next_state();
    }
    for (const int64_t next : continuations_of(settings.spans.on_host, span_index)) forward(next, state, out);
    return state;
  }

  // The same in backward. It returns the gradient of the initial state.
  Tensor backward(int64_t span_index, const Tensor& state, const Tensor& out_gradient,
                  const ScanTensors& gradients) const {
    const RecurrentSpan& span = settings.spans.on_host[span_index];
    const int64_t chunks = ceil_div(span.tokens, kPortableChunk);
    std::vector states{state};
    for (int64_t index = 0; index < chunks; ++index)
      states.push_back(ScanChunk(inputs, settings, span, index, states.back()).next_state());
    Tensor state_gradient = zero_state(inputs);
    for (const int64_t next : continuations_of(settings.spans.on_host, span_index))
      state_gradient.add_(backward(next, states.back(), out_gradient, gradients));
    for (int64_t index = chunks - 1; index >= 0; --index) {
      const ScanChunk chunk(inputs, settings, span, index, states[index]);
      state_gradient = chunk.backward(out_gradient, state_gradient, gradients);
    }
    return state_gradient;
  }
};

}  // namespace

int64_t portable_scan_bytes(const ScanTensors& inputs, int64_t longest_sequence) {
  const int64_t keys = inputs.k.size(2);
  const int64_t values = inputs.v.size(2);
  const int64_t states = 4 + (longest_sequence > 0 ? ceil_div(longest_sequence, kPortableChunk) + 4 : 0);
  const int64_t of_chunk = kPortableChunk * (keys + values + kPortableChunk) * (longest_sequence > 0 ? 12 : 6);
  return inputs.v.size(1) * (states * keys * values + of_chunk) * size_of(DType::f32);
}

void portable_scan(const ScanTensors& inputs, const ScanSettings& settings, const Tensor& cached_states,
                   const Tensor& out) {
  const Tensor zeros = zero_state(inputs);
  const auto cached = [&](int64_t slot) { return cached_states[slot].view(zeros.sizes()); };
  for (const int64_t index : continuations_of(settings.spans.on_host, -1)) {
    const RecurrentSpan& span = settings.spans.on_host[index];
    const Tensor state =
        PortableScan{inputs, settings}.forward(index, span.state_from < 0 ? zeros : cached(span.state_from), out);
    if (span.state_to >= 0) cached(span.state_to).copy_(state);
  }
}

void portable_scan_backward(const ScanTensors& inputs, const ScanSettings& settings, const Tensor& out_gradient,
                            const ScanTensors& gradients) {
  for (const int64_t index : continuations_of(settings.spans.on_host, -1))
    PortableScan{inputs, settings}.backward(index, zero_state(inputs), out_gradient, gradients);
}

}  // namespace braid::ops
