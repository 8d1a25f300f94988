#include "inference/generate/grammar.h"

#include <map>
#include <mutex>

#include <xgrammar/xgrammar.h>

#include "base/error.h"

namespace braid::inference {

struct GrammarCompiler::State {
  const text::Tokenizer& tokenizer;
  int vocabulary;
  std::mutex mutex{};
  std::map<std::set<int32_t>, xgrammar::GrammarCompiler> by_markers{};

  xgrammar::GrammarCompiler compiler_for(const std::set<int32_t>& markers) {
    constexpr int kThreads = 2;
    constexpr int64_t kCacheBytes = 64 << 20;
    const std::scoped_lock lock(mutex);
    if (const auto found = by_markers.find(markers); found != by_markers.end()) return found->second;
    // XGrammar never allows a token that has no text.
    std::vector<std::string> texts(std::min(vocabulary, tokenizer.size()));
    for (int32_t id = 0; id < std::ssize(texts); ++id) {
      if (!tokenizer.is_special(id) || markers.contains(id)) texts[id] = tokenizer.bytes_of(id);
    }
    const xgrammar::TokenizerInfo info(texts, xgrammar::VocabType::RAW, vocabulary, std::vector<int32_t>());
    return by_markers.try_emplace(markers, info, kThreads, true, kCacheBytes).first->second;
  }
};

GrammarCompiler::GrammarCompiler(const text::Tokenizer& tokenizer, int64_t vocabulary)
    : state_(std::make_unique<State>(tokenizer, static_cast<int>(vocabulary))) {}

GrammarCompiler::~GrammarCompiler() = default;

Grammar GrammarCompiler::compile(const OutputFormat& format, const std::set<int32_t>& markers,
                                 std::string start) const {
  xgrammar::GrammarCompiler compiler = state_->compiler_for(markers);
  try {
    return {
        std::make_shared<xgrammar::CompiledGrammar>(compiler.CompileStructuralTag(to_line(format.structural_tag()))),
        std::move(start)};
  } catch (const std::runtime_error& error) {
    // The library's message starts with a time and a place in its source.
    const std::string_view message = error.what();
    const size_t place = message.find(".cc:");
    throw InputError(
        "the schema cannot be enforced: {}",
        first_line(std::string(message.substr(place == std::string::npos ? 0 : message.find(' ', place) + 1))));
  }
}

GrammarCursor::GrammarCursor(const Grammar& grammar, const std::set<int32_t>& stop_ids) : compiled_(grammar.compiled) {
  const int vocabulary = grammar.compiled->GetTokenizerInfo().GetVocabSize();
  const std::vector<int> stops(stop_ids.lower_bound(0), stop_ids.lower_bound(vocabulary));
  matcher_ = std::make_shared<xgrammar::GrammarMatcher>(*grammar.compiled,
                                                        stops.empty() ? std::nullopt : std::optional(stops));
  allowed_.resize(xgrammar::GetBitmaskSize(vocabulary));
  expect(matcher_->AcceptString(grammar.start), "a forced start follows its grammar");
  find_allowed();
}

void GrammarCursor::accept(int32_t token) {
  std::ranges::fill(allowed_, 0);
  if (!matcher_->AcceptToken(token) || matcher_->IsTerminated()) return;
  find_allowed();
  forbid_invalid_utf8(token);
}

bool GrammarCursor::is_at_end() const {
  return std::ranges::count(allowed_, 0U) == std::ssize(allowed_);
}

bool GrammarCursor::is_complete() const {
  return matcher_->IsCompleted();
}

void GrammarCursor::find_allowed() {
  int64_t words = std::ssize(allowed_);
  DLTensor mask{allowed_.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
  matcher_->FillNextTokenBitmask(&mask);
}

// XGrammar lets any continuation byte follow a lead byte. After four of them, some would make a surrogate, an overlong
// form or a value past U+10FFFF.
void GrammarCursor::forbid_invalid_utf8(int32_t last_token) {
  static const std::map<char, std::pair<int, int>> kSecondBytes{
      {'\xE0', {0xA0, 0xBF}}, {'\xED', {0x80, 0x9F}}, {'\xF0', {0x90, 0xBF}}, {'\xF4', {0x80, 0x8F}}};
  const xgrammar::TokenizerInfo info = compiled_->GetTokenizerInfo();
  const std::vector<std::string>& texts = info.GetDecodedVocab();
  if (last_token >= std::ssize(texts) || texts[last_token].empty()) return;
  const auto range = kSecondBytes.find(texts[last_token].back());
  if (range == kSecondBytes.end()) return;
  for (size_t id = 0; id < texts.size(); ++id) {
    const int first = static_cast<unsigned char>(texts[id][0]);
    if (first < range->second.first || first > range->second.second) allowed_[id / 32] &= ~(1U << (id % 32));
  }
}

}  // namespace braid::inference
