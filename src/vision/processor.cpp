#include "vision/processor.h"

#include <cmath>

#include <fmt/ranges.h>

#include "base/arithmetic.h"
#include "base/json.h"
#include "base/specs/image_tokens.h"
#include "vision/decode.h"

namespace braid::vision {
namespace {

using enum model::ProcessorKind;
using model::ConfigReader;

constexpr std::array<int64_t, 5> kGemma4TokenCounts{70, 140, 280, 560, 1120};

std::array<double, kChannels> read_channels(ConfigReader& config, const char* key,
                                            std::array<double, kChannels> values) {
  const Json* given = config.find(key);
  if (given == nullptr) return values;
  const Json list = given->is_array() ? *given : Json::array({*given, *given, *given});
  if (list.size() != values.size() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number)))
    config.refuse(key, "it must be three numbers");
  return list.get<std::array<double, kChannels>>();
}

// Returns the size with its longer side replaced, and the shorter one scaled with it and rounded down.
Size with_longer_side(Size size, int64_t longer) {
  const double ratio = static_cast<double>(size.width) / static_cast<double>(size.height);
  if (size.width >= size.height) return {static_cast<int64_t>(static_cast<double>(longer) / ratio), longer};
  return {longer, static_cast<int64_t>(static_cast<double>(longer) * ratio)};
}

Size at_least(Size size, int64_t side) {
  return {std::max(size.height, side), std::max(size.width, side)};
}

}  // namespace

std::vector<Pixels> Layout::views_of(Pixels image) const {
  for (const Size size : resizes) image = resized(std::move(image), size, filter);
  std::vector<Pixels> all;
  for (int64_t tile = 0; tile < tiles.area(); ++tile) {
    Pixels& part = all.emplace_back(view);
    for (int64_t row = 0; row < view.height; ++row) {
      std::copy_n(image.at(tile / tiles.width * view.height + row, tile % tiles.width * view.width),
                  view.width * kChannels, part.at(row));
    }
  }
  all.push_back(resized(std::move(image), view, filter));
  return all;
}

// Since version 5, transformers keeps the image processor's fields inside processor_config.json.
Processor::Processor(const model::TowerSpec& tower, const Path& folder, std::optional<int64_t> max_pixels)
    : tower_(tower) {
  Json whole = exists(folder / "processor_config.json") ? read_json_object(folder / "processor_config.json") : Json();
  const bool is_nested = whole.contains("image_processor");
  const Path path = folder / (is_nested ? "processor_config.json" : "preprocessor_config.json");
  if (!exists(path)) throw InputError("{} has no preprocessor_config.json or processor_config.json", folder);
  Json fields = is_nested ? ConfigReader(whole, path).section("image_processor").object() : read_json_object(path);
  ConfigReader config(fields, path);
  config.refuse_unless_flag("do_resize", true);
  config.refuse_unless_flag("do_pan_and_scan", false);
  read_normalisation(config);
  read_sizes(config);
  fingerprint = to_line(
      {fields, max_pixels.value_or(0), tower.image_token, tower.start_token, tower.end_token, tower.token_side()});
  if (max_pixels) {
    limit_pixels(fields, *max_pixels);
    read_sizes(config);
  }
  if (tower.longest_view && most_view_tokens() > *tower.longest_view) {
    throw InputError("{}: an image may take {} tokens, and the model's sliding_window is {}; lower max_pixels", path,
                     most_view_tokens(), *tower.longest_view);
  }
  if (!max_pixels) return;
  if (exists(folder / "preprocessor_config.json")) changed_files["preprocessor_config.json"] = fields.dump(2);
  if (!is_nested) return;
  whole["image_processor"] = fields;
  changed_files["processor_config.json"] = whole.dump(2);
}

void Processor::read_normalisation(ConfigReader& config) {
  std::array<double, kChannels> means{0.5, 0.5, 0.5};
  std::array<double, kChannels> deviations = means;
  if (tower_.processor == qwen) {
    means = {0.48145466, 0.4578275, 0.40821073};
    deviations = {0.26862954, 0.26130258, 0.27577711};
  }
  const bool normalises = config.flag("do_normalize", tower_.processor != gemma4);
  if (tower_.processor == gemma4 || !normalises) {
    means = {0, 0, 0};
    deviations = {1, 1, 1};
  }
  if (normalises) {
    means = read_channels(config, "image_mean", means);
    deviations = read_channels(config, "image_std", deviations);
    if (std::ranges::min(deviations) <= 0) config.refuse("image_std", "each must be above 0");
  }
  const double factor = config.flag("do_rescale", true) ? config.positive("rescale_factor", 1.0 / 255) : 1;
  for (int64_t channel = 0; channel < kChannels; ++channel) {
    // Gemma 4's encoder itself maps 0 to 1 onto -1 to 1.
    const double half = tower_.rope == model::PatchRope::by_halves ? deviations[channel] / 2 : 0;
    mean[channel] = static_cast<float>((means[channel] + half) / factor);
    deviation[channel] = static_cast<float>((deviations[channel] - half) / factor);
  }
}

void Processor::read_sizes(ConfigReader& config) {
  constexpr std::array kUsualFilters{Filter::lanczos, Filter::bicubic, Filter::bilinear, Filter::bicubic};
  const int64_t filter =
      config.count("resample", static_cast<int>(kUsualFilters[static_cast<int>(tower_.processor)]), 0);
  if (filter < 1 || filter > 3)
    config.refuse("resample", "only 1, 2 and 3 (Lanczos, bilinear and bicubic) are implemented");
  filter_ = static_cast<Filter>(filter);
  ConfigReader size = config.section("size");
  const auto check_agrees = [](ConfigReader reader, const char* key, int64_t fallback, int64_t of_model) {
    if (reader.count(key, fallback) != of_model)
      reader.refuse(key, fmt::format("the model's tower needs {}", of_model));
  };
  most_pixels_ = tower_.view_side * tower_.view_side;
  if (tower_.processor == idefics3) {
    constexpr int64_t kUsualSide = 364;
    check_agrees(config.section("max_image_size"), "longest_edge", kUsualSide, tower_.view_side);
    longest_side_ = size.count("longest_edge", 4 * kUsualSide);
    if (longest_side_ > 4096) size.refuse("longest_edge", "the limit is 4096");
    makes_tiles_ = config.flag("do_image_splitting", true);
  } else if (tower_.processor == gemma3) {
    for (const char* side : {"height", "width"}) check_agrees(size, side, 224, tower_.view_side);
  } else if (tower_.processor == qwen) {
    check_agrees(config, "patch_size", 14, tower_.patch_side);
    check_agrees(config, "merge_size", 2, tower_.merge_side);
    check_agrees(config, "temporal_patch_size", 2, tower_.frames);
    least_pixels_ = config.count("min_pixels", size.count("shortest_edge", 3136));
    most_pixels_ = config.count("max_pixels", size.count("longest_edge", 1003520));
  } else {
    const int64_t side = config.count("patch_size", 16) * config.count("pooling_kernel_size", 3);
    if (side != tower_.token_side())
      config.refuse("patch_size", "with pooling_kernel_size, it differs from the model's");
    const int64_t tokens = config.count("max_soft_tokens", 280);
    if (std::ranges::count(kGemma4TokenCounts, tokens) == 0)
      config.refuse("max_soft_tokens", fmt::format("it must be one of {}", fmt::join(kGemma4TokenCounts, ", ")));
    most_pixels_ = tokens * side * side;
  }
  if (std::max(least_pixels_, most_pixels_) > kMostImagePixels) config.refuse("size", "its images would be too large");
}

void Processor::limit_pixels(Json& fields, int64_t max_pixels) const {
  const int64_t token_pixels = tower_.token_side() * tower_.token_side();
  int64_t least = tower_.view_side * tower_.view_side;
  if (tower_.processor == qwen) least = 4 * kFewestViewTokens * token_pixels;
  if (tower_.processor == gemma4) least = kGemma4TokenCounts[0] * token_pixels;
  if (max_pixels < least) throw InputError("max_pixels is {}, and this model needs at least {}", max_pixels, least);

  if (tower_.processor == idefics3) {
    const int64_t side = static_cast<int64_t>(std::sqrt(max_pixels)) / tower_.view_side * tower_.view_side;
    fields["size"] = {{"longest_edge", std::min(side, longest_side_)}};
  } else if (tower_.processor == qwen) {
    // An image that is scaled up has each side rounded up, which needs some room below the limit.
    const int64_t most = std::min(max_pixels, most_pixels_);
    fields["size"] = {{"shortest_edge", std::min(least_pixels_, most / 4)}, {"longest_edge", most}};
    for (const char* older_name : {"min_pixels", "max_pixels"}) fields.erase(older_name);
  } else if (tower_.processor == gemma4) {
    for (const int64_t tokens : kGemma4TokenCounts) {
      if (tokens * token_pixels <= std::min(max_pixels, most_pixels_)) fields["max_soft_tokens"] = tokens;
    }
  }
}

// Idefics3 scales every image to one length, and then stretches it to whole tiles.
Layout Processor::tiled_layout(Size image) const {
  const int64_t side = tower_.view_side;
  Size scaled = with_longer_side(image, longest_side_);
  int64_t& shorter = image.width >= image.height ? scaled.height : scaled.width;
  shorter = std::max<int64_t>(1, round_up(shorter, 2));
  Layout layout{.resizes = {scaled}, .view = {side, side}};
  if (!makes_tiles_) return layout;
  const Size whole = at_least(with_longer_side(scaled, round_up(std::max(scaled.height, scaled.width), side)), 1);
  const Size tiles{ceil_div(whole.height, side), ceil_div(whole.width, side)};
  layout.resizes.push_back({tiles.height * side, tiles.width * side});
  if (tiles.area() > 1) layout.tiles = tiles;
  return layout;
}

// Qwen rounds each side to whole tokens, and scales the image only if its area is then out of bounds.
Size Processor::within_area(Size image) const {
  constexpr int64_t kMostElongation = 200;
  if (std::max(image.height, image.width) > kMostElongation * std::min(image.height, image.width))
    throw InputError("one of its sides is over {} times the other, which this model's processor refuses",
                     kMostElongation);
  const int64_t side = tower_.token_side();
  const auto in_tokens = [&](const auto& tokens_along) {
    return Size{side * static_cast<int64_t>(tokens_along(static_cast<double>(image.height))),
                side * static_cast<int64_t>(tokens_along(static_cast<double>(image.width)))};
  };
  const auto area = static_cast<double>(image.area());
  const auto token = static_cast<double>(side);
  const Size nearest = in_tokens([&](double length) { return std::nearbyint(length / token); });
  if (nearest.area() > most_pixels_) {
    const double shrink = std::sqrt(area / static_cast<double>(most_pixels_));
    return at_least(in_tokens([&](double length) { return std::floor(length / shrink / token); }), side);
  }
  if (nearest.area() >= least_pixels_) return nearest;
  const double growth = std::sqrt(static_cast<double>(least_pixels_) / area);
  return in_tokens([&](double length) { return std::ceil(length * growth / token); });
}

// Gemma 4 scales every image, up or down, to as many of its tokens as it can fill.
Size Processor::filling_tokens(Size image) const {
  const int64_t side = tower_.token_side();
  const double factor = std::sqrt(static_cast<double>(most_pixels_) / static_cast<double>(image.area()));
  const auto scaled = [&](int64_t length) {
    return side * static_cast<int64_t>(factor * static_cast<double>(length) / static_cast<double>(side));
  };
  const Size size{scaled(image.height), scaled(image.width)};
  if (size.height == 0) return {side, side * std::min(image.width / image.height, most_view_tokens())};
  if (size.width == 0) return {side * std::min(image.height / image.width, most_view_tokens()), side};
  return size;
}

Layout Processor::layout_of(Size image) const {
  Layout layout{.view = {tower_.view_side, tower_.view_side}};
  if (tower_.processor == idefics3) layout = tiled_layout(image);
  if (tower_.processor == qwen) layout.view = within_area(image);
  if (tower_.processor == gemma4) layout.view = filling_tokens(image);
  layout.filter = filter_;
  layout.grid = {layout.view.height / tower_.token_side(), layout.view.width / tower_.token_side()};
  if (layout.grid.area() < kFewestViewTokens)
    throw InputError("it would become {} tokens, and {} is the least", layout.grid.area(), kFewestViewTokens);
  return layout;
}

int64_t Processor::most_view_tokens() const {
  return most_pixels_ / (tower_.token_side() * tower_.token_side());
}

std::string Processor::placeholder(const Spell& spell) const {
  return spell(tower_.processor == gemma3 ? tower_.start_token : tower_.image_token);
}

std::string Processor::expansion(const Layout& layout, const Spell& spell) const {
  std::string view;
  const std::string token = spell(tower_.image_token);
  for (int64_t count = 0; count < layout.grid.area(); ++count) view += token;
  if (tower_.processor == qwen) return view;
  if (tower_.processor != idefics3) {
    return fmt::format("{0}{1}{2}{3}{0}", tower_.processor == gemma3 ? "\n\n" : "", spell(tower_.start_token), view,
                       spell(tower_.end_token));
  }
  constexpr std::string_view kBorder = "<fake_token_around_image>";
  std::string tiles;
  for (int64_t row = 1; row <= layout.tiles.height; ++row) {
    for (int64_t column = 1; column <= layout.tiles.width; ++column)
      tiles += fmt::format("{}<row_{}_col_{}>{}", kBorder, row, column, view);
    tiles += row < layout.tiles.height ? "\n" : "\n\n";
  }
  return fmt::format("{0}{1}<global-img>{2}{1}", tiles, kBorder, view);
}

}  // namespace braid::vision
