// An answer is trained as the template writes it at the end of a chat, after the generation prompt for the turns before
// it. If that prompt begins with all of the previous sequence, the answer joins that sequence. Qwen3's template removes
// earlier reasoning, so its second prompt does not, and a chat of two questions gives:
//
//   user Q1 assistant [<think>R1</think>A1]
//   user Q1 assistant A1 user Q2 assistant [<think>R2</think>A2]

#include "data/formats/chat_sequences.h"

#include <algorithm>

#include "base/error.h"
#include "data/formats/field.h"

namespace braid::data {
namespace {

std::string_view without_tag(std::string_view text, std::string_view tag) {
  if (!trim(text).starts_with(tag)) return text;
  text.remove_prefix(text.find(tag) + tag.size());
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

// Returns the answer as it must be written after `prompt`. A generation prompt may open or close a think block where
// the turn's own header does not.
std::string fit_to_prompt(std::string_view answer, std::string_view header, std::string_view prompt, const Turn& turn,
                          const text::ReasoningTags& tags) {
  const bool closes_block = answer.find(tags.closer) != std::string_view::npos;
  if (trim(prompt).ends_with(tags.opener)) {
    const bool has_block = closes_block || trim(header).ends_with(tags.opener) || trim(answer).starts_with(tags.opener);
    if (has_block) return std::string(without_tag(answer, tags.opener));
    // Left open, the block would make the whole answer count as reasoning.
    return fmt::format("{}{}", tags.empty_ending, answer);
  }
  if (!trim(prompt).ends_with(tags.closer) || !closes_block) return std::string(answer);
  const std::string_view inside = without_tag(answer, tags.opener);
  if (trim(inside).starts_with(tags.closer)) return std::string(without_tag(inside, tags.closer));
  throw InputError(
      "field {}: this answer has reasoning, but the chat template's prompt for it closes the think block; turn "
      "thinking on in chat_template_kwargs, usually with enable_thinking, or remove the reasoning",
      turn.field);
}

std::string_view text_through(const RenderedChat& rendered, const AnswerSpan& answer) {
  return std::string_view(rendered.text).substr(0, answer.end);
}

class SequenceBuilder {
 public:
  SequenceBuilder(const Conversation& chat, std::span<const size_t> answers, const text::TextFormat& format,
                  SequenceOptions options)
      : chat_(chat),
        answers_(answers),
        format_(format),
        options_(options),
        renderer_(*format.chat_template, chat),
        whole_(render_with_spans(renderer_, answers, format)) {}

  std::vector<ChatSequence> build() && {
    if (answers_.empty()) return {{std::move(whole_)}};
    for (size_t index = 0; index < answers_.size(); ++index) add(prompted_answer(index), index);
    ChatSequence& last = sequences_.back();
    if (whole_.text.starts_with(text_through(last, last.answers.back()))) {
      last.text = std::move(whole_.text);
    } else if (options_.every_turn && answers_.back() + 1 < chat_.turns.size()) {
      const size_t first_new = end_of_turns_held(whole_.text, answers_.size() - 1);
      sequences_.push_back({{.text = std::move(whole_.text)}, first_new});
    }
    return std::move(sequences_);
  }

 private:
  // Renders the chat up to and including answer `index`, with that answer's span.
  RenderedChat ending_with(size_t index) const {
    const size_t turn = answers_[index];
    const AnswerSpan& in_whole = whole_.answers[index];
    if (turn + 1 == chat_.turns.size()) return {whole_.text, {in_whole}};
    const auto turns = std::span(chat_.turns).first(turn + 1);
    if (std::string text = renderer_.render(turns);
        text.starts_with(text_through(whole_, in_whole)) && !in_whole.reasoning_removed)
      return {std::move(text), {in_whole}};
    Conversation so_far = chat_;
    so_far.turns.resize(turns.size());
    return render_with_spans(ChatRenderer(*format_.chat_template, so_far), {&turn, 1}, format_);
  }

  RenderedChat prompted_answer(size_t index) const {
    RenderedChat rendered = ending_with(index);
    // gpt-oss ends an earlier answer with a token that it must not learn to stop at.
    if (const AnswerSpan& in_whole = whole_.answers[index];
        options_.one_sequence && !in_whole.reasoning_removed && in_whole.end_of_turn == rendered.answers[0].end_of_turn)
      rendered = {whole_.text, {in_whole}};
    const size_t turn = answers_[index];
    // A template cannot render a generation prompt for no turns.
    if (turn == 0) return rendered;
    const std::string prompt = renderer_.render(std::span(chat_.turns).first(turn), true);
    AnswerSpan& span = rendered.answers[0];
    const std::string_view text = rendered.text;
    const std::string_view header = text.substr(0, span.begin);
    if (prompt == header) return rendered;
    const std::string answer = fit_to_prompt(text.substr(span.begin, span.end - span.begin), header, prompt,
                                             chat_.turns[turn], renderer_.reasoning_tags());
    rendered.text = fmt::format("{}{}{}", prompt, answer, text.substr(span.end));
    span.begin = prompt.size();
    span.end = prompt.size() + answer.size();
    return rendered;
  }

  void add(RenderedChat next, size_t index) {
    const AnswerSpan answer = next.answers[0];
    const std::string_view prompt = std::string_view(next.text).substr(0, answer.begin);
    if (sequences_.empty()) {
      sequences_.push_back({std::move(next)});
    } else if (ChatSequence& last = sequences_.back(); prompt.starts_with(text_through(last, last.answers.back()))) {
      last.text = std::move(next.text);
      last.answers.push_back(answer);
    } else {
      const size_t first_new = end_of_turns_held(prompt, index - 1);
      sequences_.push_back({std::move(next), first_new});
    }
  }

  // Returns the offset at which `text` goes beyond the turns of the latest sequence, whose last answer is `index`.
  size_t end_of_turns_held(std::string_view text, size_t index) const {
    const std::string_view history = text_through(whole_, whole_.answers[index]);
    if (!text.starts_with(history)) return text.size();
    const ChatSequence& last = sequences_.back();
    const std::string_view ending = std::string_view(last.text).substr(last.answers.back().end);
    return std::ranges::mismatch(text.substr(history.size()), ending).in1 - text.begin();
  }

  const Conversation& chat_;
  std::span<const size_t> answers_;
  const text::TextFormat& format_;
  SequenceOptions options_;
  ChatRenderer renderer_;
  RenderedChat whole_;
  std::vector<ChatSequence> sequences_;
};

}  // namespace

std::vector<ChatSequence> chat_sequences(const Conversation& chat, std::span<const size_t> answers,
                                         const text::TextFormat& format, SequenceOptions options) {
  return SequenceBuilder(chat, answers, format, options).build();
}

}  // namespace braid::data
