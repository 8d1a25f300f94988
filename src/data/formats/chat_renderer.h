#pragma once

#include <optional>
#include <span>
#include <string>

#include "data/formats/row.h"
#include "text/chat_template.h"
#include "text/reasoning.h"

namespace braid::data {

// Renders one conversation, and variations of its turns with the same tools. Errors name the conversation's field.
class ChatRenderer {
 public:
  // Both arguments must outlive the renderer.
  ChatRenderer(const text::ChatTemplate& chat_template, const Conversation& chat);

  const Conversation& chat() const { return chat_; }
  const std::string& text() const { return text_; }
  const text::ReasoningTags& reasoning_tags() const { return tags_; }
  std::string render(std::span<const Turn> turns, bool add_generation_prompt = false) const;

 private:
  const Json& tools() const { return wrapped_tools_.is_null() ? chat_.tools : wrapped_tools_; }
  Json wrap_tools_if_needed() const;
  bool prints_arguments_as_they_are() const;
  std::optional<std::string> try_render(const Json& offered, std::span<const Turn> turns) const;
  text::CompletionParts parts_of(const Turn& turn) const;
  Json messages(std::span<const Turn> turns) const;
  std::string render_with(const Json& offered, std::span<const Turn> turns, bool add_generation_prompt) const;

  const text::ChatTemplate& template_;
  const Conversation& chat_;
  const text::ReasoningTags& tags_;
  bool writes_parts_;
  Json wrapped_tools_;  // null if the template takes the chat's tools as they are
  bool arguments_as_text_ = false;
  std::string text_;
};

}  // namespace braid::data
