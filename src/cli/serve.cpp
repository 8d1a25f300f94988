#include <fmt/ranges.h>

#include "cli/printed_answer.h"
#include "cli/stages.h"
#include "base/log.h"
#include "launch/stop_signal.h"
#include "inference/serve/server.h"

namespace braid::cli {
namespace {

void serve_on_rank(const Settings& settings, World& world) {
  const Options& options = settings.options();
  // First, so that a port that is taken shows before the weights load.
  std::optional<api::Server> server;
  if (is_last(world)) server.emplace(options);
  Pretrained pretrained = open_for_stages(options, world);
  const api::Catalog catalog(pretrained, options);
  const int64_t context = context_of(pretrained, options);

  log::enter_stage("loading the weights");
  Engine engine(std::move(pretrained), options, world);
  Generator generator(engine, choose_limits(engine, options, context, std::numeric_limits<int32_t>::max()));
  log::enter_stage("serving");
  defer_stop_signals();
  if (server) {
    const GeneratorLimits& limits = generator.limits();
    log::note("Serving {} in {} on {}: {} answers at once, of up to {} tokens with their prompts; the cache holds {}.",
              fmt::join(catalog.names(), ", "), name_of(engine.context.precision()), engine.context.device().str(),
              limits.sequences, limits.context, limits.cache_tokens);
    print_now(server->url() + "\n");
    server->run(generator, catalog, stop_requested);
  }
  generator.finish();
}

}  // namespace

ExitStatus serve(const Settings& settings) {
  settings.require("model");
  catch_stop_signals();
  return run_in_stages(settings, serve_on_rank);
}

}  // namespace braid::cli
