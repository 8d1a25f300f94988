#include <csignal>
#include <iostream>
#include <regex>

#include <unistd.h>

#include "base/log.h"
#include "cli/printed_answer.h"
#include "cli/stages.h"
#include "data/formats/field.h"
#include "data/formats/row_images.h"
#include "engine/from_options.h"
#include "inference/generate/from_options.h"
#include "model/hf/tower_tensors.h"

namespace braid::cli {
namespace {

const auto interrupted = std::make_shared<std::atomic<bool>>(false);
const data::Turn kNewQuestion{.role = "user"};

class Chat {
 public:
  Chat(inference::Generator& generator, const inference::PromptEncoder& prompt_encoder, const config::Options& options)
      : generator_(generator),
        prompt_encoder_(prompt_encoder),
        options_(options),
        rules_(inference::generation_params_of(options)) {}

  void clear() {
    turns_.clear();
    next_ = kNewQuestion;
  }

  // The image opens the next question.
  void attach(const std::string& path) {
    data::Conversation chat{.field = "image", .turns = {next_}};
    chat.turns[0].content += data::kImageMark;
    chat.turns[0].images.push_back({"image", path});
    data::open_images(chat, &prompt_encoder_.text(), Path());
    next_ = std::move(chat.turns[0]);
  }

  void answer(const std::string& question) {
    std::vector<data::Turn> turns = turns_;
    turns.push_back(std::exchange(next_, kNewQuestion));
    turns.back().content += question;
    auto prompt = prompt_that_fits(turns);
    const RandomKey key = inference::sampling_key(options_.seed, completions_);
    ++completions_;
    inference::Request request = prompt_encoder_.request(std::move(prompt), rules_, key);
    *interrupted = false;
    // Ctrl-C ends only the completion. With several stages, the launcher would take it for a request to stop.
    const bool single_process = options_.pipeline_stages.value_or(1) == 1;
    const auto previous_handler =
        single_process ? std::signal(SIGINT, [](int /*number*/) { *interrupted = true; }) : SIG_DFL;
    std::string reply = print_answer(generator_, std::move(request), interrupted).text;
    turns.push_back({.role = "assistant", .content = std::move(reply)});
    if (single_process) std::signal(SIGINT, previous_handler);
    turns_ = std::move(turns);
  }

 private:
  std::vector<int32_t> prompt_of(const std::vector<data::Turn>& turns) const {
    return prompt_encoder_.chat_prompt({.field = "message", .turns = turns});
  }

  // Returns the prompt, after dropping the oldest pairs of turns until the context has room for the completion.
  std::vector<int32_t> prompt_that_fits(std::vector<data::Turn>& turns) const {
    const int64_t context = generator_.limits().context;
    const int64_t max_prompt_tokens = context - std::min(options_.max_tokens, context / 2);
    const size_t all_turns = turns.size();
    std::vector<int32_t> prompt = prompt_of(turns);
    for (; std::ssize(prompt) > max_prompt_tokens && turns.size() > 1; prompt = prompt_of(turns))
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
  inference::GenerationParams rules_;
  std::vector<data::Turn> turns_;
  data::Turn next_ = kNewQuestion;
  int64_t completions_ = 0;
};

// A terminal quotes the path of a file that is dropped on it, or escapes its spaces.
std::string without_shell_quoting(std::string_view path) {
  if (path.size() > 1 && path.front() == path.back() && (path.front() == '"' || path.front() == '\''))
    return std::string(path.substr(1, path.size() - 2));
  return std::regex_replace(std::string(path), std::regex(R"(\\(\W))"), "$1");
}

void converse(Chat& chat) {
  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive)
    log::note("/image FILE adds an image to your next message, /clear starts again, and /exit or Ctrl-D ends.");
  for (int64_t number = 1;; ++number) {
    if (interactive) fmt::print(stderr, "\n> ");
    std::string line;
    if (!std::getline(std::cin, line) || data::trim(line) == "/exit") return;
    try {
      if (data::trim(line) == "/clear") {
        chat.clear();
      } else if (constexpr std::string_view kCommand = "/image "; data::trim(line).starts_with(kCommand)) {
        chat.attach(without_shell_quoting(data::trim(data::trim(line).substr(kCommand.size()))));
        if (interactive) log::note("The image goes with your next message.");
      } else if (!data::trim(line).empty()) {
        chat.answer(std::string(data::trim(line)));
      }
    } catch (const InputError& error) {
      if (!interactive) throw InputError("standard input:{}: {}", number, error.what());
      log::note("braid: {}", error.what());
    }
  }
}

void chat_on_rank(const config::Settings& settings, comm::World& world) {
  const config::Options& options = settings.options();
  model::Pretrained pretrained = open_for_stages(options, world);
  model::add_tower_if_any(pretrained);
  const inference::PromptEncoder prompt_encoder(pretrained);
  if (!prompt_encoder.chat_template())
    throw InputError("the model has no chat template; name a file with one in chat_template, or use braid generate");
  const inference::GeneratorConfig generator_config = inference::generator_config(options);
  const int64_t context = inference::context_of(pretrained, generator_config);

  log::enter_stage("loading the weights");
  ops::start_host(options.threads);
  engine::Engine engine(std::move(pretrained), engine::engine_config(options), world);
  inference::Generator generator(engine, inference::choose_limits(engine, generator_config, context, 1));
  log::enter_stage("chatting");
  Chat chat(generator, prompt_encoder, options);
  if (generator.is_leader()) converse(chat);
  generator.finish();
}

}  // namespace

ExitStatus chat(const config::Settings& settings) {
  settings.require("model");
  config::check_sampling_settings(settings);
  return run_in_stages(settings, chat_on_rank);
}

}  // namespace braid::cli
