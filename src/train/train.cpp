#include "train/train.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include "core/log.h"
#include "pretrained/export.h"
#include "train/resolve.h"
#include "train/resume.h"
#include "train/stop_signal.h"
#include "train/trainer.h"
#include "train/untrained_tokens.h"

namespace braid {
namespace {

void show_settings(const Settings& settings, const Job& job, const Json& plan) {
  std::vector<std::string> lines;
  for (const auto& [name, value] : job.identity.options.items()) {
    const auto source = settings.sources().find(name);
    if (source != settings.sources().end()) {
      lines.push_back(fmt::format("{} = {} ({})", name, excerpt(value), source->second));
    } else if (value != option_value(Options{}, find_option(name, kTrain, name))) {
      lines.push_back(fmt::format("{} = {} (default)", name, excerpt(value)));
    }
  }
  log::note("Settings:\n  {}", fmt::join(lines, "\n  "));
  log::note("Training {} of {} parameters for {} steps, on {} with {} threads, {} tokens at a time.",
            to_line(plan["trained_parameters"]), to_line(plan["parameters"]), to_line(plan["steps"]),
            plan["device"].get<std::string>(), to_line(plan["threads"]), to_line(plan["micro_batch_tokens"]));
}

void warn_about_adapter(const Job& job, const Engine& engine) {
  if (!engine.pretrained.tuning.adapter) return;
  if (job.text) warn_of_untrained_tokens(engine, job.answer_ends, job.text->tokenizer);
  if (job.options.init == "random") log::warn("the base is not saved, so only Braid can load this adapter");
}

void export_result(const Engine& engine, const ExportRequest& request) {
  export_trained(engine.pretrained, engine.store, request);
  log::note("Wrote the {} to {}.", engine.pretrained.tuning.adapter ? "adapter" : "model", request.folder);
}

}  // namespace

Outcome train(const Settings& settings) {
  check_training_settings(settings);
  const Options& given = settings.options();
  auto [job, pretrained] = prepare_job(settings, first_start(given));
  check_folder_is_ours(given);
  RunFolder folder(given.output_dir);
  Start start = decide_start(job, folder);
  if (start.finished) {
    log::note("This run has already finished; its result is in {}.", folder.path());
    return Outcome::finished;
  }

  Engine engine(std::move(pretrained), job.options);
  Trainer trainer(job, engine, folder);
  if (start.checkpoint) trainer.restore(*start.checkpoint);
  Json record = job.identity.to_json();
  record.update({{"sources", settings.sources()},
                 {"plan", trainer.plan()},
                 {"started", job.started},
                 {"resumed_from", given.resume}});
  show_settings(settings, job, record["plan"]);
  warn_about_adapter(job, engine);

  ExportRequest request = export_request(engine.pretrained.source, job.options);
  request.stop_ids = job.answer_ends;

  // All that can be refused has been. Only now does the folder change.
  catch_stop_signals();
  const auto write_status = [&](std::string_view status) {
    record.update({{"status", status}, {"pids", status == "running" ? Json::array({getpid()}) : Json::array()}});
    folder.write_record(record);
  };
  if (start.clear_first) folder.clear();
  folder.prune_checkpoints(trainer.step(), 0, 0);
  write_status("running");
  try {
    trainer.take_over_history(start.checkpoint ? start.checkpoint->folder() : Path());
    start.checkpoint.reset();
    const bool done = trainer.run();
    if (done) export_result(engine, request);
    write_status(done ? "finished" : "stopped");
    return done ? Outcome::finished : Outcome::stopped_and_saved;
  } catch (const std::exception& error) {
    try {
      write_status("failed");
    } catch (const std::exception& second) {
      log::warn("{}", second.what());
    }
    throw RunError("{}", error.what());
  }
}

}  // namespace braid
