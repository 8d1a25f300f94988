#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// One of AdamW's moments for a flat shard, in fp32, bf16 or 8 bits; backend/kernels/views.h has the last format. In 8
// bits, slices start and end on a block.
class Moment {
 public:
  enum Kind { first, second };

  Moment() = default;
  // Only 8 bits have peaks, one for each block.
  Moment(Kind kind, MomentType type, Tensor values, Tensor absmax)
      : kind_(kind), type_(type), values_(std::move(values)), absmax_(std::move(absmax)) {}
  // Of zeros.
  Moment(Context& context, Kind kind, MomentType type, int64_t elements);

  static at::ScalarType value_type(Kind kind, MomentType type);

  MomentType type() const { return type_; }
  kernels::Moment view() const;
  Moment slice(int64_t begin, int64_t end) const;

  Tensor decoded() const;  // in fp32
  // Rounds by `chance`, a word for each value. Without it, to the nearest: what was decoded is restored exactly.
  void write(const Tensor& values, const Tensor& chance = {}) const;

 private:
  kernels::MomentCode code() const { return kind_ == first ? kernels::kFirstMomentCode : kernels::kSecondMomentCode; }
  Tensor share_of(const Tensor& codes) const;

  Kind kind_ = first;
  MomentType type_ = MomentType::f32;
  Tensor values_;
  Tensor absmax_;
};

}  // namespace braid::ops
