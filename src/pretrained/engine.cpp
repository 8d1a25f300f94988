#include "pretrained/engine.h"

#include "ops/device.h"

namespace braid {

Engine::Engine(Pretrained opened, const Options& options)
    : pretrained(std::move(opened)),
      threads(ops::start_host(options.threads)),
      context(ops::open_device(options.device),
              options.kernels == "portable" ? ops::Kernels::portable : ops::Kernels::fastest),
      store(context, spec(), pretrained.stored, RandomKey(options.seed).with("weights")),
      // On CPU, GEMMs are at full speed by 1,024 rows, and more only costs memory.
      micro_batch_tokens(options.micro_batch_tokens.value_or(context.device().is_cpu() ? 1024 : 4096)) {}

Engine::Cost Engine::dry_run(const Program& program, const StepInputs& inputs) const {
  ops::Context dry = context.dry_twin();
  execute(program, dry, pretrained.model, store, inputs);
  return {dry.peak_bytes(), dry.flops()};
}

Pretrained open_for_inference(const Options& options) {
  ModelSource source = find_model(options);
  Tuning tuning{.adapter = read_adapter(source)};
  return open_pretrained(std::move(source), std::move(tuning));
}

}  // namespace braid
