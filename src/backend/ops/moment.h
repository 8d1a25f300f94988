#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// One of AdamW's moments for a flat shard, in fp32, bf16 or 8 bits; backend/kernels/views.h has the 8-bit format. In 8
// bits, slices must start and end on a block boundary.
class Moment {
 public:
  enum Kind { first, second };

  Moment() = default;
  // Only 8-bit moments have `absmax`, with one value for each block.
  Moment(Kind kind, MomentType type, Tensor values, Tensor absmax)
      : kind_(kind), type_(type), values_(std::move(values)), absmax_(std::move(absmax)) {}
  // Allocates a zero-filled moment.
  Moment(Context& context, Kind kind, MomentType type, int64_t elements);

  static at::ScalarType value_type(Kind kind, MomentType type);

  MomentType type() const { return type_; }
  kernels::Moment view() const;
  Moment slice(int64_t begin, int64_t end) const;

  Tensor decoded() const;  // in fp32
  // Rounds stochastically with `random_bits`, an int32 for each value. Without them it rounds to nearest, which
  // restores the result of decoded() exactly.
  void write(const Tensor& values, const Tensor& random_bits = {}) const;

 private:
  kernels::MomentCode code() const { return kind_ == first ? kernels::kFirstMomentCode : kernels::kSecondMomentCode; }
  Tensor fraction_of(const Tensor& codes) const;

  Kind kind_ = first;
  MomentType type_ = MomentType::f32;
  Tensor values_;
  Tensor absmax_;
};

}  // namespace braid::ops
