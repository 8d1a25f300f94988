#include "inference/generate/output_format.h"

#include <fmt/format.h>

namespace braid::inference {
namespace {

// With no bound on white space, a model that is unsure of what comes next may write it for ever.
constexpr int kMostSpaces = 12;

Json in_sequence(Json elements) {
  return {{"type", "sequence"}, {"elements", std::move(elements)}};
}

Json few_spaces() {
  return {{"type", "regex"}, {"pattern", R"([ \n]{0,3})"}};
}

Json under_schema(const Json& schema, std::string_view style = "json") {
  return {{"type", "json_schema"}, {"json_schema", schema}, {"style", style}, {"max_whitespace_cnt", kMostSpaces}};
}

Json tag(std::string_view begin, Json content, std::string_view end) {
  return {{"type", "tag"}, {"begin", begin}, {"content", std::move(content)}, {"end", end}};
}

Json tool_calls(const text::ToolFormat& format, const text::OfferedTools& tools, bool must_call) {
  const bool is_xml = format.syntax == text::CallSyntax::xml;
  std::string end = is_xml ? "\n</function>" : format.before_object == "[" ? "}]" : "}";
  if (format.closer.starts_with('<')) end += fmt::format("\n{}", format.closer);
  Json tags = Json::array();
  for (const auto& [name, schema] : tools) {
    tags.push_back(tag(format.start_of_call(name),
                       is_xml ? under_schema(schema, "qwen_xml") : in_sequence({few_spaces(), under_schema(schema)}),
                       end));
  }
  return {{"type", "triggered_tags"},
          {"triggers", Json::array({format.opener.empty() ? R"({"name")" : format.opener})},
          {"tags", std::move(tags)},
          {"at_least_one", must_call},
          // Only a format with a closing tag puts several calls one after another.
          {"stop_after_first", must_call || !format.closer.starts_with('<')}};
}

}  // namespace

Json OutputFormat::structural_tag() const {
  Json answer;
  if (tools.empty()) {
    answer = in_sequence({few_spaces(), under_schema(schema)});
  } else if (schema.is_null() || must_call) {
    answer = tool_calls(*tool_format, tools, must_call);
  } else {
    const Json either{{"type", "or"}, {"elements", {under_schema(schema), tool_calls(*tool_format, tools, true)}}};
    answer = in_sequence({few_spaces(), either});
  }
  if (think_block != text::ThinkBlock::none) {
    const bool is_open = think_block == text::ThinkBlock::open;
    const Json reasoning = tag(is_open ? "" : text::kReasoningOpener, {{"type", "any_text"}}, text::kReasoningCloser);
    answer = in_sequence({is_open ? reasoning : Json{{"type", "optional"}, {"content", reasoning}}, answer});
  }
  return {{"type", "structural_tag"}, {"format", std::move(answer)}};
}

}  // namespace braid::inference
