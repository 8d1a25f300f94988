#include <csignal>
#include <iostream>

#include <unistd.h>

#include "base/log.h"
#include "cli/printed_answer.h"
#include "cli/stages.h"
#include "data/formats/field.h"

namespace braid::cli {
namespace {

const auto interrupted = std::make_shared<std::atomic<bool>>(false);

class Chat {
 public:
  Chat(inference::Generator& generator, const inference::PromptEncoder& prompt_encoder, const config::Options& options)
      : generator_(generator),
        prompt_encoder_(prompt_encoder),
        options_(options),
        rules_(inference::answer_rules_of(options)) {}

  void clear() { turns_.clear(); }

  void answer(const std::string& question) {
    std::vector<data::Turn> turns = turns_;
    turns.push_back({.role = "user", .content = question});
    inference::Request request =
        prompt_encoder_.request(prompt_that_fits(turns), rules_, inference::sampling_key(options_.seed, answers_++));
    *interrupted = false;
    // Ctrl-C ends only the answer. Under a launcher it would be taken for a request to stop.
    const bool alone = options_.pipeline_stages.value_or(1) == 1;
    const auto usual = alone ? std::signal(SIGINT, [](int /*number*/) { *interrupted = true; }) : SIG_DFL;
    turns.push_back({.role = "assistant", .content = print_answer(generator_, std::move(request), interrupted).text});
    if (alone) std::signal(SIGINT, usual);
    turns_ = std::move(turns);
  }

 private:
  std::vector<int32_t> prompt_of(const std::vector<data::Turn>& turns) const {
    return prompt_encoder_.chat_prompt({.field = "message", .turns = turns});
  }

  // Drops the oldest exchanges until the answer has room.
  std::vector<int32_t> prompt_that_fits(std::vector<data::Turn>& turns) const {
    const int64_t context = generator_.limits().context;
    const int64_t longest = context - std::min(options_.max_tokens, context / 2);
    const size_t all_turns = turns.size();
    std::vector<int32_t> prompt = prompt_of(turns);
    for (; std::ssize(prompt) > longest && turns.size() > 1; prompt = prompt_of(turns))
      turns.erase(turns.begin(), turns.begin() + 2);
    if (std::ssize(prompt) >= context)
      throw InputError("that is {} tokens, and the context holds {} with the answer", prompt.size(), context);
    if (turns.size() < all_turns)
      log::note("(the oldest {} turns are forgotten: the context is {} tokens)", all_turns - turns.size(), context);
    return prompt;
  }

  inference::Generator& generator_;
  const inference::PromptEncoder& prompt_encoder_;
  const config::Options& options_;
  inference::AnswerRules rules_;
  std::vector<data::Turn> turns_;
  int64_t answers_ = 0;
};

void converse(Chat& chat) {
  const bool typed = isatty(STDIN_FILENO) != 0;
  if (typed) log::note("/clear starts again, and /exit or Ctrl-D ends.");
  for (int64_t number = 1;; ++number) {
    if (typed) fmt::print(stderr, "\n> ");
    std::string line;
    if (!std::getline(std::cin, line) || data::trim(line) == "/exit") return;
    try {
      if (data::trim(line) == "/clear") {
        chat.clear();
      } else if (!data::trim(line).empty()) {
        chat.answer(std::string(data::trim(line)));
      }
    } catch (const InputError& error) {
      if (!typed) throw InputError("standard input:{}: {}", number, error.what());
      log::note("braid: {}", error.what());
    }
  }
}

void chat_on_rank(const config::Settings& settings, comm::World& world) {
  const config::Options& options = settings.options();
  model::Pretrained pretrained = open_for_stages(options, world);
  const inference::PromptEncoder prompt_encoder(pretrained);
  if (!prompt_encoder.chat_template())
    throw InputError("the model has no chat template; name a file with one in chat_template, or use braid generate");
  const int64_t context = inference::context_of(pretrained, options);

  log::enter_stage("loading the weights");
  engine::Engine engine(std::move(pretrained), options, world);
  inference::Generator generator(engine, inference::choose_limits(engine, options, context, 1));
  log::enter_stage("chatting");
  Chat chat(generator, prompt_encoder, options);
  if (generator.leads()) converse(chat);
  generator.finish();
}

}  // namespace

ExitStatus chat(const config::Settings& settings) {
  settings.require("model");
  inference::check_sampling_settings(settings);
  return run_in_stages(settings, chat_on_rank);
}

}  // namespace braid::cli
