#pragma once

#include <ctime>
#include <memory>
#include <string>

#include "base/json.h"

namespace braid::text {

// A Jinja chat template, rendered as transformers' apply_chat_template does. Safe to share between threads.
class ChatTemplate {
 public:
  // `origin` names the template in errors. `variables` is an object of the values that every rendering sees, such as
  // bos_token. Some models have a second template, `tool_use_source`, which renders the conversations that have tools.
  ChatTemplate(std::string source, std::string origin, const Json& variables, std::time_t now,
               std::string tool_use_source = {});
  ChatTemplate(ChatTemplate&&) noexcept;
  ~ChatTemplate();

  // Returns a template with another source and the same variables.
  ChatTemplate with_source(std::string source) const;
  // Returns a copy with these variables added or replaced.
  ChatTemplate with_variables(const Json& variables) const;

  const std::string& source() const;
  const std::string& tool_use_source() const;

  // `tools` is an array or null. If the template raises an exception or fails, throws InputError with the line number.
  std::string render(const Json& messages, const Json& tools, bool add_generation_prompt,
                     const Json& own_variables = Json()) const;
  // Throws InputError for one of a row's or a request's own variables that the template never reads.
  void check_variables(const Json& own_variables) const;

 private:
  struct Compiled;
  std::unique_ptr<const Compiled> compiled_;
};

// The same check, given the source of all of a model's templates.
void check_variables(const Json& variables, std::string_view templates);

}  // namespace braid::text
