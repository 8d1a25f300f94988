// The arithmetic that the CPU's kernels and CUDA's share. Each includes this inside its own namespace, where a Vec is a
// SIMD vector or one float, Words are its bits, and the functions with Highway's names work on them.

struct Two {
  Vec first;
  Vec second;
};

// `scale` is the inverse of x's root mean square.
BRAID_FORMULA Vec normalised(Vec x, Vec scale, Vec weight) {
  return x * scale * weight;
}

// `pull` is the mean of gradient x weight x x, times the square of `scale`.
BRAID_FORMULA Vec norm_gradient(Vec gradient, Vec x, Vec scale, Vec weight, Vec pull) {
  return NegMulAdd(x, pull, gradient * weight) * scale;
}

BRAID_FORMULA Two rotated(Two x, Vec cosine, Vec sine) {
  return {NegMulAdd(x.second, sine, x.first * cosine), MulAdd(x.first, sine, x.second * cosine)};
}

BRAID_FORMULA Vec sigmoid(Vec x) {
  const Vec small = exp_of_negative(Neg(Abs(x)));
  return IfThenElse(Lt(x, splat(0)), small, splat(1)) / (splat(1) + small);
}

BRAID_FORMULA Vec gated(Vec gate, Vec up) {
  return gate * sigmoid(gate) * up;
}

// Of the gate, and of the up projection.
BRAID_FORMULA Two gated_gradients(Vec gradient, Vec gate, Vec up) {
  const Vec open = sigmoid(gate);
  const Vec passed = gradient * open;
  return {passed * up * MulAdd(gate, splat(1) - open, splat(1)), passed * gate};
}

// `onehot` is 1 at the target. Rounded once: 1 - p would be lost if p went through 16 bits first.
BRAID_FORMULA Vec logit_gradient(Vec logit, Vec onehot, Vec log_sum, Vec coefficient) {
  return (onehot - exp_of_negative(logit - log_sum)) * coefficient;
}

BRAID_FORMULA Two next_moments(const AdamWStep& step, Vec raw_gradient, Two moments) {
  const Vec gradient = raw_gradient * splat(step.gradient_scale);
  return {MulAdd(gradient - moments.first, splat(step.one_minus_beta1), moments.first),
          MulAdd(gradient * splat(step.one_minus_beta2), gradient, moments.second * splat(step.beta2))};
}

BRAID_FORMULA Vec next_weight(const AdamWStep& step, Vec weight, Two moments) {
  const Vec spread = MulAdd(Sqrt(moments.second), splat(step.inverse_root_bias), splat(step.epsilon));
  return NegMulAdd(splat(step.step_size), moments.first / spread, weight * splat(step.keep));
}

BRAID_FORMULA Words scrambled(Words words) {
  const Words spread = words * splat_word(kDitherFirstMultiplier);
  return Xor(spread, ShiftRightSame(spread, 16)) * splat_word(kDitherSecondMultiplier);
}

// Cuts off the last bits, after adding the top ones of `chance` to them.
BRAID_FORMULA Vec rounded_by(Words chance, Vec value, int dropped) {
  const Words kept = And(bits_of(value) + ShiftRightSame(chance, 32 - dropped), splat_word(~0U << dropped));
  return IfThenElse(IsNaN(value), splat(NAN), from_bits(kept));
}

BRAID_FORMULA Vec rounded_weight(Vec weight, int dropped) {
  return rounded_by(scrambled(bits_of(weight)), weight, dropped);
}

// The share of its block's peak that a moment's code stands for, without its sign.
BRAID_FORMULA Vec share_of(Vec code, MomentCode kind) {
  Vec share = code / splat(kind.top);
  for (int i = 0; i < kind.roots; ++i) share = share * share;
  return share;
}

BRAID_FORMULA Vec decoded_moment(Vec code, Vec peak, MomentCode kind) {
  return CopySign(share_of(code, kind) * peak, code);
}

// One of the two codes around the moment, such that the decoded value is right on average.
BRAID_FORMULA Vec moment_code(Words chance, Vec moment, Vec peak, MomentCode kind) {
  const Vec share = Abs(moment) / peak;
  Vec root = share;
  for (int i = 0; i < kind.roots; ++i) root = Sqrt(root);
  const Vec below = Min(Floor(root * splat(kind.top)), splat(kind.top - 1));
  const Vec least = share_of(below, kind);
  const Vec uniform = from_bits(ShiftRightSame(chance, 9) + bits_of(splat(1))) - splat(1);
  const Vec threshold = MulAdd(uniform, share_of(below + splat(1), kind) - least, least);
  const Vec code = IfThenElse(Le(share, threshold), below, below + splat(1));
  return CopySign(IfThenElse(Lt(share, splat(1)), code, splat(kind.top)), moment);
}

// Never 0 for a moment that is not: the next update would be divided by it.
BRAID_FORMULA Vec second_moment_code(Words chance, Vec moment, Vec peak, MomentCode kind) {
  return Max(moment_code(chance, moment, peak, kind), IfThenElse(Lt(splat(0), moment), splat(1), splat(0)));
}

// Of an E4M3 byte. Not by one product with 2^120, since denormal inputs count as zero.
BRAID_FORMULA Vec fp8_value(Words code) {
  const Vec normal = from_bits(And(code, splat_word(127)) * splat_word(1 << 20) + splat_word(120 << 23));
  const Vec size = IfThenElse(Lt(normal, splat(0x1p-6F)), MulAdd(normal, splat(2), splat(-0x1p-6F)), normal);
  return CopySign(size, from_bits(code * splat_word(1 << 24)));
}
