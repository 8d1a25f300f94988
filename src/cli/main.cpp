#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>

#include <sys/resource.h>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/suggest.h"
#include "cli/arguments.h"
#include "cli/completion.h"
#include "cli/hidden_key.h"
#include "config/python_types.h"
#include "config/reference.h"
#include "config/schema.h"
#include "launch/caller.h"
#include "launch/from_options.h"
#include "launch/rank_env.h"

#ifdef BRAID_ENGINE
#include "cli/hardware.h"
#endif

namespace braid::cli {
namespace {

ExitStatus print_options(const config::Settings& /*settings*/) {
  fmt::print("{}", config::reference_page());
  return kDone;
}

ExitStatus print_schema(const config::Settings& /*settings*/) {
  fmt::print("{}\n", config::config_schema().dump(2));
  return kDone;
}

ExitStatus print_python_types(const config::Settings& /*settings*/) {
  fmt::print("{}", config::python_types());
  return kDone;
}

ExitStatus print_completion(const config::Settings& settings);

constexpr std::array kCommands{
#ifdef BRAID_ENGINE
    CommandEntry{"train", config::kTrain, "Fine-tune a model, or resume doing so", train},
    CommandEntry{"plan", config::kPlan, "Show the layout, memory and time that train would have", plan},
    CommandEntry{"config", config::kConfig, "Print the settings as a file for Braid, DeepSpeed or Accelerate", config},
    CommandEntry{"eval", config::kEval, "Measure a model's loss and perplexity on a data file", eval},
    CommandEntry{"generate", config::kGenerate, "Answer a prompt, or each row of a data file", generate},
    CommandEntry{"chat", config::kChat, "Talk to a model in the terminal", chat},
    CommandEntry{"serve", config::kServe, "Serve a model and its adapters through OpenAI's API", serve},
    CommandEntry{"merge", config::kMerge, "Fold an adapter into its base model", merge},
    CommandEntry{"export", config::kExport, "Write a checkpoint, model or adapter for transformers, PEFT or llama.cpp",
                 export_model},
    CommandEntry{"upload", config::kUpload, "Upload a model's own files to the Hugging Face Hub", upload, "model"},
    CommandEntry{"sweep", config::kSweep, "Train with each combination of some options, and find the best run", sweep},
    CommandEntry{"doctor", config::kDoctor, "Show this machine's topology, and which kernels and I/O paths work on it",
                 doctor},
    CommandEntry{"measure", config::kMeasure, "Measure this machine again for the planner, and print the measurements",
                 measure},
    // Like plan, a session takes options of train, and needs neither data nor output_dir.
    CommandEntry{"session", config::kPlan, "Run the ranks of a Session of the Python API", session},
#endif
    CommandEntry{"data", config::kData, "Show rows as the model will see them, with the trained tokens marked", data},
    CommandEntry{"download", config::kDownload, "Fill the Hugging Face cache, for machines with no network", download,
                 "model"},
    CommandEntry{"recipes", config::kRecipes, "List the ready configs, or print one", recipes, "recipe"},
    CommandEntry{"init", config::kInit, "Write a config to start from", init},
    CommandEntry{"examples", config::kTakesNone, "Write the bundled examples to examples/", examples},
    CommandEntry{"report", config::kReport, "Write one page that compares runs", report, "runs"},
    CommandEntry{"options", config::kTakesNone, "Print the reference of all options", print_options},
    CommandEntry{"schema", config::kTakesNone, "Print a JSON Schema of the YAML config, for editors", print_schema},
    CommandEntry{"python-types", config::kTakesNone, "Print the options as Python's TypedDicts", print_python_types},
    CommandEntry{"completion", config::kCompletion, "Print a script that completes commands in a shell",
                 print_completion, "shell"},
};

ExitStatus print_completion(const config::Settings& settings) {
  fmt::print("{}", completion_script(settings.options().shell, kCommands));
  return kDone;
}

#ifndef BRAID_ENGINE
config::RankCount count_ranks(const config::Settings& settings) {
  const int64_t on_node = launch::requested_ranks(settings.options()).value_or(1);
  return {on_node * settings.options().nnodes.value_or(1), on_node};
}
#endif

std::string usage() {
  std::string text = "Braid fine-tunes Hugging Face language models.\n\nusage: braid COMMAND [OPTIONS]\n\n";
  for (const CommandEntry& entry : kCommands) text += fmt::format("  {:<14}{}\n", entry.name, entry.summary);
  return text + "\nbraid COMMAND --help lists its options.\n";
}

ExitStatus run(std::vector<std::string> words) {
  // The deepspeed launcher puts --local_rank before all other arguments. It sets LOCAL_RANK too, so the flag can go.
  std::erase_if(words, [](const std::string& word) { return word.starts_with("--local_rank="); });
  if (words.empty()) throw InputError("no command given\n\n{}", usage());
  const std::string& name = words[0];
  if (name == "--help" || name == "-h" || name == "help") {
    fmt::print("{}", usage());
  } else if (name == "--version") {
    fmt::print("{}", version());
  } else if (const auto* entry = std::ranges::find(kCommands, name, &CommandEntry::name); entry != kCommands.end()) {
    const auto settings = parse_arguments(*entry, {words.begin() + 1, words.end()}, count_ranks);
    if (!settings) return kDone;
    if (!launch::another_process_logs_settings()) std::ranges::for_each(settings->notes(), log::line);
    return entry->run(*settings);
  } else {
    std::vector<std::string> names;
    std::ranges::transform(kCommands, std::back_inserter(names),
                           [](const auto& known) { return std::string(known.name); });
    throw InputError("no such command as '{}'{}", name, suggestion(name, names));
  }
  return kDone;
}

// Raises the limit on open files: a rank connects to every other rank, and opens each one's checkpoint shard file.
void allow_many_files() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

ExitStatus fail(const std::exception& error) {
  log::silence_this_thread(false);
  log::status("");
  log::note("braid: {}", error.what());
  return status_of(error);
}

}  // namespace
}  // namespace braid::cli

int main(int argc, char** argv) {
  using namespace braid::cli;
  // A write past a file size limit should fail with a message, as one to a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  allow_many_files();
  braid::launch::stop_with_caller();
  try {
    const braid::ExitStatus status = run(read_arguments_and_hide_key({argv + 1, argv + argc}));
    if (std::fflush(stdout) != 0) throw braid::RunError("cannot write standard output: {}", std::strerror(errno));
    return status;
  } catch (const std::exception& error) {
    return fail(error);
  }
}
