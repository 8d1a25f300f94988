#include "backend/ops/sampling.h"

#include "backend/kernels/cpu/kernels.h"
#include "backend/ops/kernel_views.h"

namespace braid::ops {

Tensor sample_tokens(Context& context, const Tensor& logits, std::span<const kernels::SamplingRule> rules,
                     std::span<const kernels::LogitAdjustment> adjustments, std::span<const uint32_t> masks) {
  auto* fused = context.kernel_set().sample_tokens;
  Context host(c10::kCPU, KernelChoice::portable);
  Context& where = fused != nullptr || context.device().is_cpu() ? context : host;
  int64_t likeliest = 0;
  for (const kernels::SamplingRule& rule : rules) likeliest = std::max(likeliest, rule.likeliest);
  const Tensor uploaded_rules = where.upload_bytes(rules);
  const Tensor uploaded_adjustments = where.upload_bytes(adjustments);
  const Tensor uploaded_masks = where.upload_bytes(masks);
  const Tensor workspace = where.empty(logits.sizes());
  Tensor results = where.zeros({logits.size(0), kernels::SampleColumn::kLikeliest + 2 * likeliest});
  if (context.dry()) return results;
  const Tensor readable = logits.to(where.device());
  (fused != nullptr ? fused : kernels::cpu::sample_tokens)(
      {.logits = rows(readable),
       .rules = static_cast<const kernels::SamplingRule*>(uploaded_rules.const_data_ptr()),
       .adjustments = static_cast<const kernels::LogitAdjustment*>(uploaded_adjustments.const_data_ptr()),
       .masks = static_cast<const uint32_t*>(uploaded_masks.const_data_ptr()),
       .workspace = matrix(workspace),
       .results = matrix(results)});
  const Download download = where.start_download(results);
  download.arrived.wait_on_host();
  return download.on_host;
}

}  // namespace braid::ops
