// The arithmetic that the CPU's kernels and CUDA's share. Each includes this inside its own namespace, where a Vec is a
// SIMD vector or one float, Words are its bits, and the functions with Highway's names work on them.

struct VecPair {
  Vec first;
  Vec second;
};

// `scale` is the inverse of x's root mean square.
BRAID_FORMULA Vec normalised(Vec x, Vec scale, Vec weight) {
  return x * scale * weight;
}

// `correction` is mean(gradient * weight * x) * scale^2.
BRAID_FORMULA Vec norm_gradient(Vec gradient, Vec x, Vec scale, Vec weight, Vec correction) {
  return NegMulAdd(x, correction, gradient * weight) * scale;
}

BRAID_FORMULA VecPair rotated(VecPair x, Vec cosine, Vec sine) {
  return {NegMulAdd(x.second, sine, x.first * cosine), MulAdd(x.first, sine, x.second * cosine)};
}

BRAID_FORMULA Vec sigmoid(Vec x) {
  const Vec small = exp_of_negative(Neg(Abs(x)));
  return IfThenElse(Lt(x, splat(0)), small, splat(1)) / (splat(1) + small);
}

// Near 0, where 1 - e^-2x would lose most of its bits, this uses the Taylor series.
BRAID_FORMULA Vec hyperbolic_tangent(Vec x) {
  const Vec square = x * x;
  Vec series = MulAdd(square, splat(62.F / 2835), splat(-17.F / 315));
  series = MulAdd(square, series, splat(2.F / 15));
  series = MulAdd(square, series, splat(-1.F / 3));
  const Vec decay = exp_of_negative(Abs(x) * splat(-2));
  const Vec far_from_zero = CopySign((splat(1) - decay) / (splat(1) + decay), x);
  return IfThenElse(Lt(Abs(x), splat(0.25F)), MulAdd(series * square, x, x), far_from_zero);
}

BRAID_FORMULA Vec softcapped(Vec x, float cap) {
  return hyperbolic_tangent(x * splat(1 / cap)) * splat(cap);
}

// Returns the derivative of softcapped(), from its result.
BRAID_FORMULA Vec softcap_derivative(Vec capped, float cap) {
  const Vec tangent = capped * splat(1 / cap);
  return NegMulAdd(tangent, tangent, splat(1));
}

// Each activation with a gate is x * sigmoid(z) for some z. This returns z, and x times its derivative.
BRAID_FORMULA VecPair sigmoid_argument(Activation activation, Vec x) {
  if (activation.kind == Activation::silu) return {x, x};
  if (activation.kind == Activation::clamped_swiglu) return {x * splat(activation.alpha), x * splat(activation.alpha)};
  // In GELU's approximation, (1 + tanh(y)) / 2 is sigmoid(2y), where y is sqrt(2 / pi) (x + 0.044715 x^3).
  const Vec linear = x * splat(1.59576912F);
  const Vec cubic = linear * x * x * splat(0.044715F);
  return {linear + cubic, MulAdd(cubic, splat(3), linear)};
}

// Returns the gate and the up projection as they enter the product. Unlike Min and Max, these keep a NaN.
BRAID_FORMULA VecPair factors_of(Activation activation, Vec gate, Vec up) {
  if (activation.kind != Activation::clamped_swiglu) return {gate, up};
  const Vec limit = splat(activation.limit);
  return {IfThenElse(Lt(limit, gate), limit, gate), IfThenElse(Lt(limit, Abs(up)), CopySign(limit, up), up) + splat(1)};
}

// With no gate, one projection is both the gate and the up projection.
BRAID_FORMULA Vec gated(Activation activation, Vec gate, Vec up) {
  if (activation.kind == Activation::squared_relu) return Max(gate, splat(0)) * up;
  if (activation.kind == Activation::ungated_gelu_tanh) return gate * sigmoid(sigmoid_argument(activation, gate).first);
  const VecPair factors = factors_of(activation, gate, up);
  return factors.first * sigmoid(sigmoid_argument(activation, factors.first).first) * factors.second;
}

// With no gate, `gate` is the whole gradient of the one projection.
struct GatedGradients {
  Vec gate;
  Vec up;
  Vec factor;  // of a factor that multiplies the result, such as a routing weight
};

BRAID_FORMULA GatedGradients gated_gradients(Activation activation, Vec gradient, Vec gate, Vec up) {
  if (activation.kind == Activation::squared_relu) {
    const Vec half = gradient * Max(gate, splat(0));
    return {half + half, half, half * up};
  }
  const VecPair factors = factors_of(activation, gate, up);
  const VecPair argument = sigmoid_argument(activation, factors.first);
  const Vec gate_sigmoid = sigmoid(argument.first);
  const Vec passed = gradient * gate_sigmoid;
  const Vec slope = MulAdd(argument.second, splat(1) - gate_sigmoid, splat(1));
  const Vec of_up = passed * factors.first;
  if (activation.kind == Activation::ungated_gelu_tanh) return {passed * slope, of_up, of_up};
  const Vec of_gate = passed * factors.second * slope;
  if (activation.kind != Activation::clamped_swiglu) return {of_gate, of_up, of_up * up};
  const Vec limit = splat(activation.limit);
  return {IfThenElse(Lt(limit, gate), splat(0), of_gate), IfThenElse(Lt(limit, Abs(up)), splat(0), of_up),
          of_up * factors.second};
}

// Returns what a gate's input becomes, and the derivative of that.
BRAID_FORMULA VecPair opened(Gate gate, Vec x) {
  if (gate == Gate::linear) return {x, splat(1)};
  if (gate == Gate::gelu_tanh) {
    const GatedGradients of_one = gated_gradients(Activation::gelu_tanh, splat(1), x, splat(1));
    return {of_one.up, of_one.gate};
  }
  const Vec share = sigmoid(x);
  if (gate == Gate::sigmoid) return {share, share * (splat(1) - share)};
  return {x * share, share * MulAdd(x, splat(1) - share, splat(1))};
}

// `onehot` is 1 at the target. The result is rounded only once: 1 - p would be lost if p were first rounded to 16 bits.
// If `softcap` is not 0, the logit is a capped one, and the result is the gradient from before the cap.
BRAID_FORMULA Vec logit_gradient(Vec logit, Vec onehot, Vec lse, Vec log_prob_gradient, float softcap) {
  const Vec gradient = (onehot - exp_of_negative(logit - lse)) * log_prob_gradient;
  return softcap == 0 ? gradient : gradient * softcap_derivative(logit, softcap);
}

BRAID_FORMULA VecPair next_moments(const AdamWStep& step, Vec raw_gradient, VecPair moments) {
  const Vec gradient = raw_gradient * splat(step.gradient_scale);
  return {MulAdd(gradient - moments.first, splat(step.one_minus_beta1), moments.first),
          MulAdd(gradient * splat(step.one_minus_beta2), gradient, moments.second * splat(step.beta2))};
}

BRAID_FORMULA Vec next_weight(const AdamWStep& step, Vec weight, VecPair moments) {
  const Vec denominator = MulAdd(Sqrt(moments.second), splat(step.inverse_root_bias), splat(step.epsilon));
  return NegMulAdd(splat(step.step_size), moments.first / denominator, weight * splat(step.keep));
}

BRAID_FORMULA Words hash_bits(Words words) {
  const Words spread = words * splat_word(kDitherFirstMultiplier);
  return Xor(spread, ShiftRightSame(spread, 16)) * splat_word(kDitherSecondMultiplier);
}

// Stochastic rounding: adds the top bits of `random_bits` to the value's lowest `dropped` bits, and then truncates.
BRAID_FORMULA Vec round_stochastically(Words random_bits, Vec value, int dropped) {
  const Words kept = And(bits_of(value) + ShiftRightSame(random_bits, 32 - dropped), splat_word(~0U << dropped));
  return IfThenElse(IsNaN(value), splat(NAN), from_bits(kept));
}

BRAID_FORMULA Vec rounded_weight(Vec weight, int dropped) {
  return round_stochastically(hash_bits(bits_of(weight)), weight, dropped);
}

// Returns the fraction of its block's absmax that a moment's code stands for, without the sign.
BRAID_FORMULA Vec fraction_of(Vec code, MomentCode kind) {
  Vec fraction = code / splat(kind.max_code);
  for (int i = 0; i < kind.roots; ++i) fraction = fraction * fraction;
  return fraction;
}

BRAID_FORMULA Vec decoded_moment(Vec code, Vec absmax, MomentCode kind) {
  return CopySign(fraction_of(code, kind) * absmax, code);
}

// Picks one of the two nearest codes at random, so that the dequantised moment is unbiased.
BRAID_FORMULA Vec moment_code(Words random_bits, Vec moment, Vec absmax, MomentCode kind) {
  const Vec fraction = Abs(moment) / absmax;
  Vec root = fraction;
  for (int i = 0; i < kind.roots; ++i) root = Sqrt(root);
  const Vec below = Min(Floor(root * splat(kind.max_code)), splat(kind.max_code - 1));
  const Vec lower = fraction_of(below, kind);
  const Vec uniform = from_bits(ShiftRightSame(random_bits, 9) + bits_of(splat(1))) - splat(1);
  const Vec threshold = MulAdd(uniform, fraction_of(below + splat(1), kind) - lower, lower);
  const Vec code = IfThenElse(Le(fraction, threshold), below, below + splat(1));
  return CopySign(IfThenElse(Lt(fraction, splat(1)), code, splat(kind.max_code)), moment);
}

// Never rounds a positive second moment to 0, since the next update divides by it.
BRAID_FORMULA Vec second_moment_code(Words random_bits, Vec moment, Vec absmax, MomentCode kind) {
  return Max(moment_code(random_bits, moment, absmax, kind), IfThenElse(Lt(splat(0), moment), splat(1), splat(0)));
}

// Decodes an fp8 E4M3 byte. A single multiplication by 2^120 would not do, since denormal inputs are flushed to zero.
BRAID_FORMULA Vec fp8_value(Words code) {
  const Vec normal = from_bits(And(code, splat_word(127)) * splat_word(1 << 20) + splat_word(120 << 23));
  const Vec size = IfThenElse(Lt(normal, splat(0x1p-6F)), MulAdd(normal, splat(2), splat(-0x1p-6F)), normal);
  return CopySign(size, from_bits(code * splat_word(1 << 24)));
}
