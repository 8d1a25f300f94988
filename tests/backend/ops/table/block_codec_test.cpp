#include "backend/ops/block_codec.h"

#include "tests/backend/ops/subjects.h"

namespace braid::ops {
namespace {

constexpr int64_t kValues = 7 * kQuantBlock;

Tensor round_trip(const BlockCodec& codec, const Tensor& values, const Tensor& residuals = {}) {
  const Tensor records = values.new_empty({codec.bytes(kValues)}, at::kByte);
  codec.encode(values, records, residuals);
  Tensor decoded = values.new_zeros({kValues});
  codec.decode(records, {decoded});
  return decoded.cpu();
}

TEST(BlockCodec, FusedFormReadsAndWritesThePortableOnesRecords) {
  for (const int bits : {8, 4}) {
    expect_matches_portable([&](Context& context) {
      const BlockCodec codec(context, bits);
      const BlockCodec portable(Context(context.device(), KernelChoice::portable), bits);
      const Tensor values = strided(context, 1, kValues)[0];
      const Tensor records = values.new_empty({codec.bytes(kValues)}, at::kByte);
      const Tensor residuals = values.new_zeros({BlockCodec::residual_bytes(kValues)}, at::kByte);
      const Tensor sum = strided(context, 1, kValues)[0];
      const Tensor read_portably = values.new_empty({kValues}, at::kFloat);
      codec.encode(values, records, residuals);
      codec.decode(records, {sum, true});
      portable.decode(records, {read_portably});
      return std::vector{sum, read_portably, round_trip(codec, values), round_trip(codec, values, residuals)};
    });
  }
}

TEST(BlockCodec, EachBlockHasItsOwnScaleAndKeepsZerosAndWhatIsNotFinite) {
  for (const Subject& subject : subjects_and_portable()) {
    for (const int bits : {8, 4}) {
      const Tensor values = at::randn({7, kQuantBlock});
      values[1].mul_(1e-20);
      values[2].mul_(1e20);
      values[3].zero_();
      values[4].fill_(1e-40);
      values[5][40].fill_(NAN);
      values[6][3].fill_(-INFINITY);
      const Tensor decoded =
          round_trip(BlockCodec(subject.context(), bits), values.view(-1).to(subject.device)).view_as(values);
      for (int block = 0; block < 3; ++block) {
        const double step = values[block].abs().max().item<double>() / kernels::largest_code(bits);
        EXPECT_LE((decoded[block] - values[block]).abs().max().item<double>(), 0.501 * step);
      }
      EXPECT_FALSE(decoded.slice(0, 3, 5).any().item<bool>());
      EXPECT_TRUE(decoded.slice(0, 5).isnan().all().item<bool>());
    }
  }
}

}  // namespace
}  // namespace braid::ops
