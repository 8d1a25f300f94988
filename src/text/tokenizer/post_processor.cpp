#include "text/tokenizer/post_processor.h"

namespace braid::text::tokenizer {
namespace {

void read_template(const Part& part, PostProcessor& processor) {
  int sequences = 0;
  for (const Part& item : part["single"].items()) {
    if (item.find("Sequence")) {
      ++sequences;
      continue;
    }
    const Part token = part["special_tokens"][item["SpecialToken"]["id"].text()];
    std::vector<int32_t>& side = sequences == 0 ? processor.prefix_ids : processor.suffix_ids;
    for (const Part& id : token["ids"].items()) side.push_back(id.index());
  }
  if (sequences != 1) part["single"].refuse("expected the sequence exactly once");
}

}  // namespace

PostProcessor::PostProcessor(const std::optional<Part>& part) {
  if (!part) return;
  bool has_template = false;
  for (const Part& step : part->steps("processors")) {
    // ByteLevel only trims spaces from the offsets, and the label mask needs them untrimmed.
    if (step.type() == "ByteLevel") continue;
    if (step.type() != "TemplateProcessing") step.refuse_type("ByteLevel, TemplateProcessing, Sequence");
    if (has_template) step.refuse("a second TemplateProcessing is not supported");
    read_template(step, *this);
    has_template = true;
  }
}

}  // namespace braid::text::tokenizer
