#include "data/formats/chat_labels.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "data/dataset.h"

namespace braid::data {
namespace {

// Token ids with their start offsets. This is less than half the size of an Encoding, since a chat may be huge.
struct PlacedTokens {
  std::vector<int32_t> ids;
  std::vector<uint32_t> starts;  // byte offsets in the text

  PlacedTokens(std::string_view text, const text::Tokenizer& tokenizer, bool continues = false) {
    if (text.size() > std::numeric_limits<uint32_t>::max()) throw InputError("the chat has over 4 GiB of text");
    const auto take = [&](const text::Encoding& part) {
      ids.insert(ids.end(), part.ids.begin(), part.ids.end());
      for (const text::ByteRange range : part.ranges) starts.push_back(static_cast<uint32_t>(range.begin));
    };
    tokenizer.encode_in_chunks(text, take, continues);
  }
};

size_t tokens_before(const PlacedTokens& tokens, size_t byte) {
  return std::ranges::lower_bound(tokens.starts, static_cast<uint32_t>(byte)) - tokens.starts.begin();
}

// Returns the number of tokens in `prompt` when it is tokenized alone, or nullopt if `whole` does not begin with those
// same tokens.
std::optional<size_t> tokens_of_prompt(std::string_view prompt, const PlacedTokens& whole,
                                       const text::Tokenizer& tokenizer) {
  const auto agrees_from = [&](size_t token) -> std::optional<size_t> {
    const std::vector<int32_t> own = tokenizer.ids_of(prompt.substr(token == 0 ? 0 : whole.starts[token]));
    if (std::ranges::mismatch(own, std::span(whole.ids).subspan(token)).in1 != own.end()) return std::nullopt;
    return token + own.size();
  };
  // No token crosses an added token, so usually only the text from the last added token on is tokenized again.
  size_t restart = std::max<size_t>(1, tokens_before(whole, prompt.size())) - 1;
  while (restart > 0 && !tokenizer.is_added(whole.ids[restart])) --restart;
  const std::optional<size_t> count = agrees_from(restart);
  return count || restart == 0 ? count : agrees_from(0);
}

void train_tokens(LabelledTokens& row, size_t begin, size_t end) {
  for (size_t index = begin; index < end; ++index) row.labels[index] = row.tokens[index];
}

}  // namespace

std::vector<LabelledTokens> label_sequence(const ChatSequence& sequence, const text::Tokenizer& tokenizer,
                                           bool every_token) {
  const std::string_view text = sequence.text;
  const PlacedTokens whole(text, tokenizer);
  LabelledTokens shared{.tokens = whole.ids, .labels = std::vector(whole.ids.size(), kNoLabel)};
  size_t first_new = tokens_before(whole, sequence.first_new);
  std::vector<LabelledTokens> rows;
  for (const AnswerSpan& answer : sequence.answers) {
    const std::string_view prompt = text.substr(0, answer.begin);
    if (const std::optional<size_t> begin = tokens_of_prompt(prompt, whole, tokenizer)) {
      train_tokens(shared, *begin, tokens_before(whole, answer.end));
      continue;
    }
    const bool is_last = &answer == &sequence.answers.back();
    const size_t answer_bytes = answer.end - answer.begin;
    const PlacedTokens rest(text.substr(answer.begin, is_last ? std::string_view::npos : answer_bytes), tokenizer,
                            /*continues=*/true);
    LabelledTokens& row = rows.emplace_back(LabelledTokens{.tokens = tokenizer.ids_of(prompt)});
    const size_t begin = row.tokens.size();
    row.tokens.insert(row.tokens.end(), rest.ids.begin(), rest.ids.end());
    row.labels = std::exchange(shared.labels, std::vector(whole.ids.size(), kNoLabel));
    row.labels.resize(row.tokens.size(), kNoLabel);
    train_tokens(row, begin, begin + tokens_before(rest, answer_bytes));
    if (every_token) train_tokens(row, first_new, row.tokens.size());
    if (is_last) return rows;
    first_new = tokens_before(whole, answer.end);
  }
  if (every_token) train_tokens(shared, first_new, shared.tokens.size());
  rows.push_back(std::move(shared));
  return rows;
}

}  // namespace braid::data
