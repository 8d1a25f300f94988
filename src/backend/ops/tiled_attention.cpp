#include "backend/ops/attention_kernels.h"

namespace braid::ops {
namespace {

using kernels::AttentionTile;

// The tiles of every span's queries or keys, on the device.
class Tiles {
 public:
  Tiles(Context& context, const AttentionMask& mask, int64_t AttentionSpan::* count) {
    std::vector<AttentionTile> tiles;
    for (const AttentionSpan& span : mask.spans) {
      for (int64_t first = 0; first < span.*count; first += kernels::kAttentionTile) tiles.push_back({span, first});
    }
    bytes_ = context.upload_bytes<AttentionTile>(tiles);
  }

  std::span<const AttentionTile> view() const {
    return {static_cast<const AttentionTile*>(bytes_.const_data_ptr()), bytes_.nbytes() / sizeof(AttentionTile)};
  }

 private:
  Tensor bytes_;
};

AttentionOutput tiled_forward(Context& context, const Qkv& qkv, const AttentionMask& mask) {
  AttentionOutput attended = empty_attended(context, qkv);
  const Tiles queries(context, mask, &AttentionSpan::queries);
  if (!context.dry()) context.kernel_set().tiled_attention(problem_of(qkv, mask, attended), queries.view());
  return attended;
}

void tiled_backward(Context& context, const Qkv& qkv, const AttentionMask& mask, const AttentionOutput& attended,
                    const Tensor& out_gradient, const Qkv& gradients) {
  const Tiles queries(context, mask, &AttentionSpan::queries);
  const Tiles keys(context, mask, &AttentionSpan::keys);
  const Tensor means = context.empty({qkv.q.size(0), qkv.q.size(1)});
  if (context.dry()) return;
  context.kernel_set().tiled_attention_backward(problem_of(qkv, mask, attended), queries.view(), keys.view(),
                                                gradients_of(out_gradient, gradients), floats(means));
}

}  // namespace

const AttentionKernel kTiledAttention{[](const Qkv&, const AttentionMask&) { return true; }, tiled_forward,
                                      tiled_backward};

}  // namespace braid::ops
