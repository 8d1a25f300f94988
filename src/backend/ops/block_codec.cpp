#include "backend/ops/block_codec.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "backend/ops/kernel_views.h"

namespace braid::ops {
namespace {

// The portable implementation's view of records. Values are [blocks, kQuantBlock], in fp32.
struct Records {
  Records(const Tensor& bytes, int code_bits) : bits(code_bits) {
    const Tensor records = bytes.view({-1, record_bytes(bits)});
    scales = records.slice(1, 0, kScaleBytes).view(at::kFloat);
    codes = records.slice(1, kScaleBytes);
  }

  Tensor read() const {
    if (bits == 8) return upcast(codes.view(at::kChar)) * scales;
    return (upcast(at::cat({codes.bitwise_and(15), codes.bitwise_right_shift(4)}, 1)) - 8) * scales;
  }

  void write(const Tensor& values) const {
    const Tensor absmax = values.abs().amax(1, true);
    scales.copy_((absmax * (1 / kernels::largest_code(bits))).clamp_min(kernels::kMinScale) + absmax * 0);
    const Tensor rounded = (values / scales).round().nan_to_num();
    if (bits == 8) {
      codes.view(at::kChar).copy_(rounded);
    } else {
      const std::vector<Tensor> halves = (rounded + 8).chunk(2, 1);
      codes.copy_(halves[0] + halves[1] * 16);
    }
  }

  int bits;
  Tensor scales;
  Tensor codes;
};

uint8_t* bytes_of(const Tensor& tensor) {
  return tensor.defined() ? tensor.mutable_data_ptr<uint8_t>() : nullptr;
}

}  // namespace

void BlockCodec::encode(const Tensor& values, const Tensor& records, const Tensor& residuals) const {
  expect(values.numel() % kQuantBlock == 0 && records.numel() == bytes(values.numel()), "values fill whole records");
  if (encode_ != nullptr) return encode_(rows(values), bits_, bytes_of(records), bytes_of(residuals));
  const Records encoded(records, bits_);
  const Tensor blocks = upcast(values).view({-1, kQuantBlock});
  if (!residuals.defined()) return encoded.write(blocks);
  const Records error_feedback(residuals, kernels::kResidualBits);
  const Tensor compensated = blocks + error_feedback.read();
  encoded.write(compensated);
  error_feedback.write(compensated - encoded.read());
}

void BlockCodec::decode(const Tensor& records, const Destination& values) const {
  if (decode_ != nullptr) return decode_(bytes_of(records), bits_, rows(values.tensor), values.accumulate);
  const Tensor decoded = Records(records, bits_).read().view(-1);
  if (values.accumulate) {
    values.tensor.add_(decoded);
  } else {
    values.tensor.copy_(decoded);
  }
}

}  // namespace braid::ops
