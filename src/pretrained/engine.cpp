#include "pretrained/engine.h"

#include "ops/device.h"
#include "schedule/passes.h"

namespace braid {
namespace {

ops::Kernels kernels_of(const Options& options) {
  return options.kernels == "portable" ? ops::Kernels::portable : ops::Kernels::fastest;
}

DType type_named(const std::string& name) {
  if (name == name_of(DType::f32)) return DType::f32;
  return name == name_of(DType::bf16) ? DType::bf16 : DType::f16;
}

}  // namespace

Strategy choose_strategy(const Options& options, int ranks) {
  const int zero = options.zero.value_or(ranks > 1 ? 1 : 0);
  const int shard_size = options.shard_size.value_or(zero > 0 ? ranks : 1);
  const DType precision = options.precision == "auto"
                              ? ops::fastest_precision(ops::open_device(options.device), kernels_of(options))
                              : type_named(options.precision);
  return {
      {ranks, shard_size}, zero, options.recompute.value_or(false), precision, type_named(options.grad_accum_dtype)};
}

Engine::Engine(Pretrained opened, const Options& options, World& joined)
    : pretrained(std::move(opened)),
      world(joined),
      threads(ops::start_host(options.threads)),
      strategy(choose_strategy(options, world.size())),
      context(ops::open_device(options.device), kernels_of(options), strategy.precision),
      store(context, spec(), strategy, world.rank(), pretrained.stored, RandomKey(options.seed).with("weights")),
      // On CPU, GEMMs are at full speed by 1,024 rows, and more only costs memory.
      micro_batch_tokens(options.micro_batch_tokens.value_or(context.device().is_cpu() ? 1024 : 4096)) {
  world.form(strategy.mesh);
  if (world.size() > 1) row_cost_ = measure_row_cost();
}

Program Engine::train_program(int micro_batches) const {
  return braid::train_program(spec(), strategy, micro_batches);
}

Program Engine::forward_program(int micro_batches) const {
  return braid::forward_program(spec(), strategy, micro_batches);
}

std::vector<Batch> Engine::share_of(const Dataset& dataset, std::vector<int64_t> rows) const {
  return pack(dataset, std::move(rows), micro_batch_tokens, {world.rank(), world.size(), row_cost_});
}

// Three dry runs give the three terms, whatever the architecture.
RowCost Engine::measure_row_cost() const {
  const auto flops = [&](int64_t length, bool scored) {
    const std::vector<int32_t> tokens(length);
    Batch batch;
    batch.add(tokens, std::span(tokens).first(scored ? length : 0));
    return dry_run(forward_program(1), {.micro_batches = {&batch, 1}}).flops;
  };
  const int64_t one_token = flops(1, false);
  const int64_t pair = flops(2, false) - 2 * one_token;
  return {.token = one_token - pair, .label = flops(1, true) - one_token, .pair = pair};
}

Pretrained open_for_inference(const Options& options) {
  ModelSource source = find_model(options);
  Tuning tuning{.adapter = read_adapter(source)};
  return open_pretrained(std::move(source), std::move(tuning));
}

}  // namespace braid
