#pragma once

#include <memory>
#include <set>
#include <span>

#include "inference/generate/output_format.h"
#include "text/tokenizer.h"

namespace xgrammar {
class CompiledGrammar;
class GrammarMatcher;
}  // namespace xgrammar

// Constrained decoding, through XGrammar.
namespace braid::inference {

// An output format, compiled for one vocabulary.
struct Grammar {
  std::shared_ptr<const xgrammar::CompiledGrammar> compiled{};  // null for free text
  std::string start{};  // the part of the completion that the prompt has already
};

// Compiles output formats, and caches the results. Safe to share between threads.
class GrammarCompiler {
 public:
  // The tokenizer must outlive this. Nothing is prepared until the first grammar is asked for.
  GrammarCompiler(const text::Tokenizer& tokenizer, int64_t vocabulary);
  ~GrammarCompiler();

  // Special tokens are never drawn, except the `markers`, which count as their text. A format that cannot be compiled
  // is an InputError.
  Grammar compile(const OutputFormat& format, const std::set<int32_t>& markers = {}, std::string start = "") const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Follows one completion through its grammar.
class GrammarCursor {
 public:
  GrammarCursor(const Grammar& grammar, const std::set<int32_t>& stop_ids);

  // Returns a bit for each token that may come next. It is valid until accept().
  std::span<const uint32_t> allowed() const { return allowed_; }
  void accept(int32_t token);
  // Whether no token may come next, as at the end of the grammar if there is no stop token.
  bool is_at_end() const;
  bool is_complete() const;

 private:
  void find_allowed();
  void forbid_invalid_utf8(int32_t last_token);

  std::shared_ptr<const xgrammar::CompiledGrammar> compiled_;
  std::shared_ptr<xgrammar::GrammarMatcher> matcher_;
  std::vector<uint32_t> allowed_;
};

}  // namespace braid::inference
