// Answers one JSON request a line. {"load": PATH} chooses the tokenizer for the requests after it.

#include <chrono>
#include <iostream>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer.h"

namespace braid::text {
namespace {

Json describe(const Tokenizer& tokenizer) {
  std::vector<int32_t> added;
  std::vector<int32_t> special;
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    if (tokenizer.is_added(id)) added.push_back(id);
    if (tokenizer.is_special(id)) special.push_back(id);
  }
  return {{"size", tokenizer.size()},
          {"prefix", tokenizer.prefix_ids()},
          {"suffix", tokenizer.suffix_ids()},
          {"added", added},
          {"special", special}};
}

Json encode(const Tokenizer& tokenizer, const std::string& text, bool with_ranges) {
  const auto start = std::chrono::steady_clock::now();
  const Encoding encoding = tokenizer.encode(text);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  Json ranges = Json::array();
  if (with_ranges) {
    for (const ByteRange range : encoding.ranges) ranges.push_back({range.begin, range.end});
  }
  return {{"ids", encoding.ids}, {"ranges", ranges}, {"seconds", elapsed.count()}};
}

Json answer(const Json& request, std::optional<Tokenizer>& tokenizer) {
  if (request.contains("load")) return describe(tokenizer.emplace(request["load"].get<std::string>()));
  if (request.contains("encode")) return encode(tokenizer.value(), request["encode"], request.value("ranges", true));
  if (request.contains("encode_bytes")) {
    const std::vector<unsigned char> bytes = request["encode_bytes"];
    return encode(tokenizer.value(), {bytes.begin(), bytes.end()}, true);
  }
  if (request.contains("decode")) {
    return tokenizer.value().decode(request["decode"].get<std::vector<int32_t>>(), request.at("skip_special"));
  }
  const std::optional<int32_t> id = tokenizer.value().id_of(request.at("id_of").get<std::string>());
  return id ? Json(*id) : Json();
}

}  // namespace
}  // namespace braid::text

int main() {
  std::optional<braid::text::Tokenizer> tokenizer;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << braid::text::answer(braid::Json::parse(line), tokenizer) << '\n';
    } catch (const braid::InputError& error) {
      std::cout << braid::Json{{"error", error.what()}} << '\n';
    }
  }
}
