#include "text/chat_template.h"

#include <array>
#include <cstdint>

#include "base/error.h"
#include "base/json.h"
#include "text/jinja/error.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/limits.h"
#include "text/jinja/parser.h"
#include "text/jinja/printing.h"

namespace braid::text {
namespace {

using jinja::Arguments;
using jinja::Entries;
using jinja::Items;
using jinja::Value;

// The returned value borrows its strings from `json`.
Value to_value(const Json& json) {
  if (json.is_string()) return Value::borrow(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) {
    throw jinja::Error("the integer {} is too large for a template", json.get<uint64_t>());
  }
  if (json.is_number()) return json.get<int64_t>();
  if (json.is_array()) {
    Items items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(to_value(item));
    return items;
  }
  if (json.is_null()) return jinja::None{};
  Entries entries;
  entries.reserve(json.size());
  for (const auto& [key, member] : json.get_ref<const Json::object_t&>()) {
    entries.emplace_back(Value::borrow(key), to_value(member));
  }
  return entries;
}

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

std::string ChatTemplate::render(const Json& messages, const Json& tools, bool add_generation_prompt) const {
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
    return jinja::render(program.body, variables);
  } catch (const jinja::Error& error) {
    refuse(program.origin, error);
  }
}

}  // namespace braid::text
