// How a Session saves and loads. Its state is a checkpoint in the format of docs/checkpoints.md.

#include <random>

#include "backend/comm/messages.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "checkpoint/storage/staging.h"
#include "engine/session/session.h"
#include "model/export/export.h"
#include "model/hf/base_record.h"

namespace braid::engine {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScale, value, steps_without_overflow)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(OptimizerState, updates, loss_scale)

namespace {

// The subfolder of a save that holds its checkpoints.
constexpr const char* kStateFolder = "session";

int64_t newest_save(const Path& state_folder, comm::Comm& everyone) {
  const std::vector<int64_t> saves = checkpoint::CheckpointFolders(state_folder).steps();
  return comm::broadcast(everyone, saves.empty() ? 0 : saves.front());
}

// Writes a new checkpoint, and removes the earlier ones only once it is committed.
void write_state(Engine& engine, const Path& state_folder, Json run) {
  comm::World& world = engine.world;
  const checkpoint::ShardFile shard = checkpoint::shard_file_of_rank(engine.store, world);
  checkpoint::CommitMarker marker{
      .generation = comm::broadcast(world.everyone(), fmt::format("{:08x}", std::random_device()())),
      .step = newest_save(state_folder, world.everyone()) + 1,
      .due_on_disk = true,
      .rank = world.rank(),
      .ranks = world.size(),
      .tensors = shard.tensors,
      .run = world.is_first() ? std::move(run) : Json()};
  const checkpoint::Staging staging(state_folder, marker.generation, marker.step);
  Hash hash;
  File file = staging.write_shard_file(world.rank(), shard.image.bytes(), [&](File& into) {
    shard.image.produce([&](std::string_view bytes) {
      into.write(bytes);
      hash.add(bytes);
    });
  });
  marker.hash = hash.hex();
  staging.mark_shard_file(file, marker);
  comm::barrier(world.everyone());
  if (!world.is_first()) return;
  if (!staging.commit(world.size()))
    throw RunError("{}: a rank's shard file is missing. All ranks must see the same folder", state_folder);
  const checkpoint::CheckpointFolders saves(state_folder);
  saves.remove_partial(marker.generation);
  saves.prune(1, 0);
}

}  // namespace

Json OptimizerState::to_json() const {
  return *this;
}

Json Session::trained_model() {
  model::Pretrained& pretrained = engine_.pretrained;
  Json trained{{"config", pretrained.config_json}};
  if (!pretrained.tuning.adapter) return trained;
  model::hash_base(pretrained.source, everyone());
  trained["base"] = model::record_of_base(pretrained);
  trained["adapter_config"] = pretrained.tuning.adapter->fields();
  return trained;
}

void Session::save(const Path& folder) {
  if (step_) throw InputError("save would lose the gradients of this step; call optim_step first");
  const model::ModelSource& source = engine_.pretrained.source;
  model::check_output_folder(source, folder);
  if (std::filesystem::exists(folder / checkpoint::kRecordFile))
    throw InputError("{} holds a run of braid train; choose another folder", folder);
  prepare_to_train();
  write_state(engine_, folder / kStateFolder,
              {{"trainer", optimizer_state}, {"stop_ids", stop_ids_}, {"model", trained_model()}});

  model::ExportRequest request =
      model::export_request(source, folder, model::export_type("auto", engine_.strategy.precision));
  request.stop_ids.insert(stop_ids_.begin(), stop_ids_.end());
  request.card = {.base = source.base_name, .options = nullptr};
  model::export_trained(engine_, request);
  comm::barrier(everyone());
}

void Session::load(const Path& folder) {
  const Path state_folder = folder / kStateFolder;
  const int64_t newest = newest_save(state_folder, everyone());
  if (newest == 0) throw InputError("{} is not a folder that a Session has saved to", folder);
  const checkpoint::Checkpoint saved(checkpoint::CheckpointFolders(state_folder).path(newest), everyone());
  const Json differences = Json::diff(saved.run().at("model"), trained_model());
  if (!differences.empty())
    throw InputError("{} was saved from another model or tuning: they differ in {}", folder,
                     differences[0].at("path").get<std::string>());
  load(saved);
  stop_ids_.merge(saved.run().at("stop_ids").get<std::set<int32_t>>());
}

void Session::load(const checkpoint::Checkpoint& checkpoint) {
  prepare_to_train();
  if (before_changing_state) before_changing_state();
  checkpoint.restore(engine_.store);
  if (comm::on_any_rank(everyone(), !checkpoint.restore_residuals(engine_.store, everyone().rank())))
    log::note("It has no error feedback from this layout and precision, so that starts again from zero.");
  optimizer_state = checkpoint.run().at("trainer");
  step_.reset();
  samples_since_update_ = 0;
}

}  // namespace braid::engine
