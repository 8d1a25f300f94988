#include <fmt/ranges.h>

#include "base/log.h"
#include "cli/printed_answer.h"
#include "cli/stages.h"
#include "engine/from_options.h"
#include "inference/generate/from_options.h"
#include "inference/serve/from_options.h"
#include "inference/serve/server.h"
#include "launch/stop_signal.h"
#include "model/hf/tower_tensors.h"
#include "model/source/from_options.h"

namespace braid::cli {
namespace {

void serve_on_rank(const config::Settings& settings, comm::World& world) {
  const config::Options& options = settings.options();
  const inference::ServerConfig server_config = inference::server_config(options);
  // Bind the port first, so that a port in use is reported before the weights load.
  std::optional<inference::Server> server;
  if (is_last(world)) server.emplace(server_config);
  model::Pretrained pretrained = open_for_stages(options, world);
  model::add_tower_if_any(pretrained);
  const inference::Catalog catalog(pretrained, model::model_request(options), server_config);
  const inference::GeneratorConfig generator_config = inference::generator_config(options);
  const int64_t context = inference::context_of(pretrained, generator_config);

  log::enter_stage("loading the weights");
  ops::start_host(options.threads);
  engine::Engine engine(std::move(pretrained), engine::engine_config(options), world);
  inference::Generator generator(
      engine, inference::choose_limits(engine, generator_config, context, std::numeric_limits<int32_t>::max()));
  log::enter_stage("serving");
  launch::defer_stop_signals();
  if (server) {
    const engine::GeneratorLimits& limits = generator.limits();
    const std::string sliding = limits.slides() ? fmt::format(", or {} in a sliding layer", limits.sliding_tokens) : "";
    log::note(
        "Serving {} in {} on {}: {} answers at once, of up to {} tokens with their prompts; the cache holds {}{}.",
        fmt::join(catalog.names(), ", "), name_of(engine.context.precision()), engine.context.device().str(),
        limits.sequences, limits.context, limits.cache_tokens, sliding);
    print_now(server->url() + "\n");
    server->run(generator, catalog, launch::stop_requested);
  }
  generator.finish();
}

}  // namespace

ExitStatus serve(const config::Settings& settings) {
  settings.require("model");
  launch::catch_stop_signals();
  return run_in_stages(settings, serve_on_rank);
}

}  // namespace braid::cli
