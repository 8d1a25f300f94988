#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>

#include "backend/ops/causal_conv.h"
#include "backend/ops/glu.h"
#include "backend/ops/scan.h"
#include "tests/backend/ops/subjects.h"

namespace braid::ops {
namespace {

// Sequences around the chunk sizes, and two prefixes, of which one is shorter than a convolution.
const std::vector<RecurrentSpan> kTrainingSpans{{0, 1},       {1, 32},     {33, 97}, {130, 33},
                                                {163, 31, 3}, {194, 1, 3}, {195, 2}, {197, 3, 6}};
// Decode tokens in place, from a snapshot and as padding, and then prefills from nothing and from a snapshot.
const std::vector<RecurrentSpan> kCachedSpans{
    {0, 1, -1, 0, 0}, {1, 1, -1, 1, 2}, {2, 1}, {3, 2, -1, -1, 3}, {5, 195, -1, 1, 4}};
constexpr int64_t kSpannedTokens = 200;

ScanTensors random_scan_inputs(const Context& context, int64_t tokens, int64_t key_heads, int64_t key_size,
                               int64_t value_size, double most_decay, int64_t value_heads) {
  const auto random_heads = [&](int64_t count, int64_t size) {
    return strided(context, tokens, count * size).unflatten(1, {count, size});
  };
  return {.q = random_heads(key_heads, key_size),
          .k = random_heads(key_heads, key_size).div_(1.3 * std::sqrt(key_size)),
          .v = random_heads(value_heads, value_size),
          .log_decays = on(context, -most_decay * at::rand({tokens, value_heads}).pow(4)),
          .strengths = on(context, at::rand({tokens, value_heads}))};
}

// A scan is slow on the emulator, which therefore gets fewer and smaller cases.
bool is_emulated() {
  return subjects().front().name.starts_with("the emulator");
}

TEST(Recurrent, GatedProduct) {
  for (const Gate gate : {Gate::linear, Gate::sigmoid, Gate::silu}) {
    expect_matches_portable([&](Context& context) {
      const auto random = [&] { return strided(context, 7, 150); };
      const Results given{random().mul_(5), random(), random(), random()};
      gated_product_backward(context, gate, given[2], given[0], given[1], given[3], given[2]);
      return Results{gated_product(context, gate, given[0], given[1]), given[2], given[3]};
    });
  }
}

TEST(Recurrent, CausalConv) {
  for (const auto& [channels, taps] :
       {std::pair{5, 2}, std::pair{264, 4}, std::pair{300, 4}, std::pair{64, 7}, std::pair{8, 8}}) {
    expect_matches_portable([&](Context& context) {
      const auto random = [&] { return strided(context, kSpannedTokens, channels); };
      const bool has_bias = taps != 4;
      const Conv conv{on(context, at::randn({channels, taps})),
                      has_bias ? on(context, at::randn({channels})) : Tensor(), taps < 7};
      const Conv gradients{on(context, at::randn({channels, taps})), on(context, at::randn({channels}))};
      const Results given{random(), random(), random()};
      const Tensor states = on(context, at::randn({5, taps - 1, channels + 3}));
      causal_conv_backward(context, given[1], given[0], conv, {kTrainingSpans}, given[2], gradients);
      return Results{causal_conv(context, given[0], conv, {kTrainingSpans}),
                     causal_conv(context, given[0], conv, {kCachedSpans}, states.narrow(2, 1, channels)),
                     states,
                     given[2],
                     gradients.weight,
                     gradients.bias};
    });
  }
}

TEST(Recurrent, Scan) {
  std::vector<Subject> tested = subjects();
  std::vector<std::array<int64_t, 4>> shapes{{2, 2, 10, 21}, {1, 2, 80, 72}};
  if (is_emulated()) {
    std::erase_if(tested, [](const Subject& subject) { return subject.spacing != Spacing::awkward; });
  } else {
    shapes.insert(shapes.end(), {{4, 4, 10, 21}, {1, 4, 128, 64}});
  }
  for (const ScanRule rule : {ScanRule::delta, ScanRule::additive}) {
    for (const auto& [key_heads, value_heads, key_size, value_size] : shapes) {
      const auto compute = [&](Context& context) {
        const ScanTensors inputs =
            random_scan_inputs(context, kSpannedTokens, key_heads, key_size, value_size, 0.3, value_heads);
        const Tensor out_gradient =
            strided(context, kSpannedTokens, value_heads * value_size).unflatten(1, {value_heads, value_size});
        const Tensor states = on(context, at::randn({5, value_heads, key_size * value_size}));
        const auto [q, k, v, log_decays, strengths] =
            scan_backward(context, inputs, {rule, 0.3, {kTrainingSpans}}, out_gradient);
        return Results{scan(context, inputs, {rule, 0.3, {kTrainingSpans}}),
                       scan(context, inputs, {rule, 0.3, {kCachedSpans}}, states),
                       states,
                       q,
                       k,
                       v,
                       log_decays,
                       strengths};
      };
      // On a GPU the products of 16-bit tensors run in TF32, which has fp16's precision.
      const bool is_delta = rule == ScanRule::delta;
      expect_same_in(DType::f32, compute, 5e-6, tested);
      if (!is_emulated() || is_delta == (key_heads == 1)) expect_same_in(DType::bf16, compute, 0x1p-7, tested);
      if (!is_emulated() || key_heads == 2) expect_same_in(DType::f16, compute, 0x1p-10, tested);
    }
  }
}

// A sum of the log-decays reaches -100,000 here, where fp32 has steps of 0.008.
TEST(Recurrent, ScanKeepsItsPrecisionUnderStrongDecayOverALongSequence) {
  constexpr int64_t kTokens = 8192;
  const RecurrentSpan whole{0, kTokens};
  at::manual_seed(0);
  current_spacing = Spacing::dense;
  const int64_t heads = is_emulated() ? 1 : 4;
  const ScanTensors inputs =
      random_scan_inputs(Context(at::kCPU, KernelChoice::portable), kTokens, heads, 8, 8, 60, heads);
  const Tensor expected = at::zeros(inputs.v.sizes(), at::kDouble);
  const Tensor state = at::zeros({heads, 8, 8}, at::kDouble);
  for (int64_t token = 0; token < kTokens; ++token) {
    const Tensor k = inputs.k[token].unsqueeze(2);
    state.mul_(inputs.log_decays[token].to(at::kDouble).exp().view({heads, 1, 1}));
    state.addcmul_(k, (inputs.strengths[token].unsqueeze(1) * (inputs.v[token] - (state * k).sum(1))).unsqueeze(1));
    expected[token].copy_((state * inputs.q[token].unsqueeze(2)).sum(1));
  }
  for (const Subject& subject : is_emulated() ? std::vector{subjects().front()} : subjects_and_portable()) {
    Context context = subject.context();
    const ScanTensors there{on(context, inputs.q), on(context, inputs.k), on(context, inputs.v),
                            on(context, inputs.log_decays), on(context, inputs.strengths)};
    const Tensor out = scan(context, there, {ScanRule::delta, 1, {{&whole, 1}}}).cpu();
    EXPECT_LE(((out - expected).norm() / expected.norm()).item<double>(), 1e-6) << subject.name;
  }
}

}  // namespace
}  // namespace braid::ops
