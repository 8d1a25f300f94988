#include "generate/generate.h"

#include "cli/commands.h"
#include "core/error.h"
#include "core/log.h"

namespace braid::cli {
namespace {

std::vector<int32_t> prompt_ids(const TextFormat& text, const Options& options) {
  if (options.raw_prompt && !options.chat_template.empty())
    throw InputError("chat_template has no effect with raw_prompt");
  if (text.chat_template && !options.raw_prompt) {
    const Json messages = Json::array({{{"role", "user"}, {"content", *options.prompt}}});
    return text.tokenizer.encode(text.chat_template->render(messages, nullptr, true)).ids;
  }
  if (!options.raw_prompt) log::warn("the model has no chat_template, so the prompt is continued as plain text");
  std::vector<int32_t> ids = text.tokenizer.encode(*options.prompt).ids;
  const std::vector<int32_t>& prefix = text.tokenizer.prefix_ids();
  if (std::ranges::mismatch(prefix, ids).in1 != prefix.end()) ids.insert(ids.begin(), prefix.begin(), prefix.end());
  return ids;
}

}  // namespace

ExitStatus generate(const Settings& settings) {
  settings.require("model");
  settings.require("prompt");
  const Options& options = settings.options();
  Pretrained pretrained = open_for_inference(options);
  const TextFormat text =
      load_text_format(pretrained.source.tokenizer_folder(), pretrained.source.chat_template, std::time(nullptr));
  const GenerationRequest request{prompt_ids(text, options), options.max_tokens, options.temperature,
                                  RandomKey(options.seed).with("sampling"), stop_ids(pretrained, &text)};
  if (request.prompt.empty()) throw InputError("prompt: it has no tokens");
  if (const int32_t largest = std::ranges::max(request.prompt); largest >= pretrained.config.vocabulary) {
    throw InputError("prompt: the tokenizer gives the id {}, and the model's vocab_size is {}", largest,
                     pretrained.config.vocabulary);
  }

  World alone;
  Engine engine(std::move(pretrained), options, alone);
  std::vector<int32_t> answer;
  size_t printed = 0;
  const auto print_new_text = [&](bool ended) {
    const std::string so_far = text.tokenizer.decode(answer, true);
    // A token may end inside a character, which decodes as U+FFFD until the next one completes it.
    if (so_far.size() <= printed || (!ended && so_far.ends_with("\uFFFD"))) return;
    fmt::print("{}", std::string_view(so_far).substr(std::exchange(printed, so_far.size())));
    std::fflush(stdout);
  };
  const bool stopped = braid::generate(engine, request, [&](int32_t token) {
    answer.push_back(token);
    print_new_text(false);
  });
  print_new_text(true);
  fmt::print("\n");
  std::fflush(stdout);
  if (!stopped) log::note("(cut off at max_tokens, {})", options.max_tokens);
  return kDone;
}

}  // namespace braid::cli
