#include "text/chat_template.h"

#include <array>
#include <cstdint>
#include <regex>

#include "base/error.h"
#include "base/json.h"
#include "text/jinja/error.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/json_value.h"
#include "text/jinja/limits.h"
#include "text/jinja/parser.h"
#include "text/jinja/printing.h"

namespace braid::text {
namespace {

using jinja::Arguments;
using jinja::Entries;
using jinja::Items;
using jinja::to_value;
using jinja::Value;

// Like transformers, drops a message's null fields, and exposes its reasoning under both names that templates read.
Value to_message(const Json& message) {
  if (!message.is_object()) throw jinja::Error("expected a message to be an object, found {}", excerpt(message));
  const Json* reasoning = nullptr;
  for (const std::string_view name : {"reasoning_content", "thinking", "reasoning"}) {
    if (!reasoning) reasoning = find_member(message, name);
  }
  Entries fields;
  fields.reserve(message.size());
  if (reasoning) fields.emplace_back("thinking", to_value(*reasoning));
  for (const auto& [key, field] : message.get_ref<const Json::object_t&>()) {
    if (!field.is_null()) assign(fields, Value::borrow(key), to_value(field));
  }
  if (reasoning) assign(fields, "reasoning_content", to_value(*reasoning));
  return fields;
}

Value raise_exception(const Arguments& arguments) {
  throw jinja::Error("{:.1000}", to_string(arguments.only("message")).text());
}

Value format_time(const std::tm& time, const Arguments& arguments) {
  // The extra character distinguishes an empty result from one that did not fit.
  const std::string format = std::string(arguments.only("format").text()) + ".";
  std::array<char, 1024> text{};
  jinja::Budget::spend(format.size());
  const size_t size = std::strftime(text.data(), text.size(), format.c_str(), &time);
  if (size == 0) throw jinja::Error("the result of strftime_now is longer than {} bytes", text.size());
  return std::string(text.data(), size - 1);
}

[[noreturn]] void refuse(std::string_view origin, const jinja::Error& error) {
  if (error.line == 0) throw InputError("{}: {}", origin, error.what());
  throw InputError("{}, line {}: {}", origin, error.line, error.what());
}

}  // namespace

struct ParsedTemplate {
  ParsedTemplate(std::string text, std::string name) : source(std::move(text)), origin(std::move(name)) {
    try {
      body = jinja::parse(source);
    } catch (const jinja::Error& error) {
      refuse(origin, error);
    }
  }

  std::string source;
  std::string origin;
  jinja::Body body;
};

struct ChatTemplate::Compiled {
  ParsedTemplate tool_use;
  ParsedTemplate standard;
  Json variables;
  std::tm now;
};

ChatTemplate::ChatTemplate(std::string source, std::string origin, const Json& variables, std::time_t now,
                           std::string tool_use_source) {
  std::tm local{};
  localtime_r(&now, &local);
  ParsedTemplate tool_use(std::move(tool_use_source), origin + " (tool_use)");
  compiled_ =
      std::make_unique<const Compiled>(std::move(tool_use), ParsedTemplate(std::move(source), std::move(origin)),
                                       variables.is_null() ? Json::object() : variables, local);
}

ChatTemplate::ChatTemplate(ChatTemplate&&) noexcept = default;
ChatTemplate::~ChatTemplate() = default;

ChatTemplate ChatTemplate::with_source(std::string source) const {
  std::tm now = compiled_->now;
  return {std::move(source), compiled_->standard.origin, compiled_->variables, std::mktime(&now)};
}

ChatTemplate ChatTemplate::with_variables(const Json& variables) const {
  Json all = compiled_->variables;
  all.update(variables);
  std::tm now = compiled_->now;
  return {source(), compiled_->standard.origin, all, std::mktime(&now), tool_use_source()};
}

const std::string& ChatTemplate::source() const {
  return compiled_->standard.source;
}

const std::string& ChatTemplate::tool_use_source() const {
  return compiled_->tool_use.source;
}

void check_variables(const Json& variables, std::string_view templates) {
  static const std::regex kVariableName("[A-Za-z_][A-Za-z0-9_]{0,199}");
  for (const auto& [name, value] : variables.items()) {
    if (name == "messages" || name == "tools" || name == "add_generation_prompt")
      throw InputError("chat_template_kwargs: {} comes from each row, and cannot be set", name);
    if (!std::regex_match(name, kVariableName) || templates.find(name) == std::string_view::npos)
      throw InputError("chat_template_kwargs: {} has no effect, since {}", name,
                       templates.empty() ? "the model has no chat template" : "the chat template never reads it");
  }
}

void ChatTemplate::check_variables(const Json& own_variables) const {
  text::check_variables(own_variables, source() + tool_use_source());
}

std::string ChatTemplate::render(const Json& messages, const Json& tools, bool add_generation_prompt,
                                 const Json& own_variables) const {
  const ParsedTemplate& program =
      tools.is_null() || tool_use_source().empty() ? compiled_->standard : compiled_->tool_use;
  try {
    Items conversation;
    conversation.reserve(messages.size());
    for (const Json& message : messages) conversation.push_back(to_message(message));
    const auto strftime_now = [this](const Arguments& arguments) { return format_time(compiled_->now, arguments); };
    Entries variables = {
        {"messages", std::move(conversation)},
        {"tools", to_value(tools)},
        {"documents", jinja::None{}},
        {"add_generation_prompt", add_generation_prompt},
        {"raise_exception", jinja::Function{raise_exception}},
        {"strftime_now", jinja::Function{strftime_now}},
    };
    for (const auto& [name, value] : compiled_->variables.get_ref<const Json::object_t&>()) {
      variables.emplace_back(Value::borrow(name), to_value(value));
    }
    for (const auto& [name, value] : own_variables.items()) assign(variables, Value::borrow(name), to_value(value));
    return jinja::render(program.body, variables);
  } catch (const jinja::Error& error) {
    refuse(program.origin, error);
  }
}

}  // namespace braid::text
