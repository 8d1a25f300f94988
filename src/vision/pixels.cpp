#include "vision/pixels.h"

#include <algorithm>
#include <cmath>
#include <numbers>

// A processor may resize three times, and a difference of one level can grow with each. So this rounds as LibTorch's
// kernel for bytes does. That kernel is not called, since the LibTorch of the wheel and of GPUs has no Lanczos filter.
namespace braid::vision {
namespace {

double radius_of(Filter filter) {
  if (filter == Filter::lanczos) return 3;
  return filter == Filter::bicubic ? 2 : 1;
}

double weight_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::bilinear) return 1 - x;
  if (filter == Filter::bicubic) return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
  const auto sinc = [](double y) { return y == 0 ? 1 : std::sin(std::numbers::pi * y) / (std::numbers::pi * y); };
  return sinc(x) * sinc(x / 3);
}

// The inputs that each output along one axis sums, with weights in 16-bit fixed point.
class Taps {
 public:
  struct OfOutput {
    int64_t first;
    std::vector<int16_t> weights;
  };

  Taps(int64_t inputs, int64_t outputs, Filter filter) {
    const double step = static_cast<double>(inputs) / static_cast<double>(outputs);
    const double stretch = std::max(step, 1.0);
    const double reach = radius_of(filter) * stretch;
    std::vector<std::vector<double>> exact(outputs);
    double largest = 0;
    for (int64_t output = 0; output < outputs; ++output) {
      const double centre = step * (static_cast<double>(output) + 0.5);
      const auto first = std::max<int64_t>(0, static_cast<int64_t>(std::trunc(centre - reach + 0.5)));
      const auto end = std::min<int64_t>(inputs, static_cast<int64_t>(std::trunc(centre + reach + 0.5)));
      double total = 0;
      for (int64_t input = first; input < end; ++input)
        total += exact[output].emplace_back(weight_at(filter, (static_cast<double>(input) - centre + 0.5) / stretch));
      for (double& weight : exact[output]) largest = std::max(largest, weight /= total);
      of_outputs.push_back({first, {}});
    }
    constexpr int kMostBits = 22;
    while (bits_ < kMostBits && std::lround(std::ldexp(largest, bits_ + 1)) < (1 << 15)) ++bits_;
    for (int64_t output = 0; output < outputs; ++output) {
      for (const double weight : exact[output])
        of_outputs[output].weights.push_back(static_cast<int16_t>(std::lround(std::ldexp(weight, bits_))));
    }
  }

  uint8_t rounded(int32_t sum) const {
    return static_cast<uint8_t>(std::clamp((sum + (1 << (bits_ - 1))) >> bits_, 0, 255));
  }

  std::vector<OfOutput> of_outputs;

 private:
  int bits_ = 0;
};

Pixels with_width(const Pixels& image, int64_t width, Filter filter) {
  const Taps taps(image.size.width, width, filter);
  Pixels result({image.size.height, width});
  for (int64_t row = 0; row < image.size.height; ++row) {
    uint8_t* out = result.at(row);
    for (const auto& [first, weights] : taps.of_outputs) {
      int32_t sums[kChannels] = {};
      for (const uint8_t* in = image.at(row, first); const int16_t weight : weights) {
        for (int64_t channel = 0; channel < kChannels; ++channel) sums[channel] += weight * in[channel];
        in += kChannels;
      }
      out = std::ranges::transform(sums, out, [&](int32_t sum) { return taps.rounded(sum); }).out;
    }
  }
  return result;
}

Pixels with_height(const Pixels& image, int64_t height, Filter filter) {
  const Taps taps(image.size.height, height, filter);
  Pixels result({height, image.size.width});
  std::vector<int32_t> sums(image.size.width * kChannels);
  for (int64_t row = 0; const auto& [first, weights] : taps.of_outputs) {
    std::ranges::fill(sums, 0);
    for (const uint8_t* in = image.at(first); const int16_t weight : weights) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * in[i];
      in += sums.size();
    }
    std::ranges::transform(sums, result.at(row), [&](int32_t sum) { return taps.rounded(sum); });
    ++row;
  }
  return result;
}

}  // namespace

Pixels resized(Pixels image, Size size, Filter filter) {
  if (size.width != image.size.width) image = with_width(image, size.width, filter);
  if (size.height != image.size.height) image = with_height(image, size.height, filter);
  return image;
}

}  // namespace braid::vision
