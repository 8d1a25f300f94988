#pragma once

#include "backend/device/device.h"
#include "data/packing/row_profile.h"
#include "engine/executor/dry_run.h"
#include "engine/executor/recorded_passes.h"
#include "engine/generation_load.h"
#include "engine/layout/config.h"
#include "model/hf/pretrained.h"

namespace braid::engine {

// Everything about an Engine but its model. The defaults run on the fastest device, with nothing offloaded.
struct EngineConfig {
  ops::DeviceRequest device{};
  int64_t seed = 42;  // for the tensors that start out random, such as a new adapter's
  LayoutConfig layout{};
  StepConfig step{};
  Path offload_dir = ".";  // used only if the layout offloads to disk
};

// One rank's shard of a model, with its weights loaded, ready to run programs. It changes nothing about its process:
// the program calls ops::start_host() first, to set up the threads and the allocator.
class Engine {
 public:
  // Pipeline stages are balanced by each unit's FLOPs on `rows`, or without `rows`, by the size of its weights.
  Engine(model::Pretrained opened, const EngineConfig& config, comm::World& joined,
         const std::optional<data::RowProfile>& rows = std::nullopt);

  StepOutputs run(const Program& program, const StepInputs& inputs);
  StepCost dry_run(const Program& program, const StepInputs& inputs) const {
    return engine::dry_run(program, context, pretrained.model, store, world, inputs);
  }

  const ModelSpec& spec() const { return pretrained.model.spec; }
  int stage() const { return strategy.mesh.index(Axis::stage, world.rank()); }
  Program backward_program(int micro_batches, Accumulation accumulation) const;
  Program update_program(bool gradients_are_final) const;
  Program train_program(int micro_batches) const;
  Program forward_program(int micro_batches) const;
  Program reference_program(int micro_batches) const;
  // A decode pass has one micro-batch for each pipeline stage.
  Program decode_program() const;
  Program gather_program() const;
  GeneratorLimits limits_for(const GenerationLoad& load) const {
    return load.limits(strategy.mesh, max_sequences_, spec().pass_tokens(micro_batch_tokens, max_sequences_),
                       spec().longest_window());
  }

  // Packs the dataset rows and returns this rank's micro-batches. Every rank gets the same number of micro-batches, and
  // about the same work.
  std::vector<Batch> share_of(const data::Dataset& dataset, const std::vector<int64_t>& rows) const;
  // Returns micro-batches that need at least as much memory as any that share_of() could make from such rows, given
  // row_cost().
  std::vector<Batch> worst_case_micro_batches(const data::RowProfile& rows) const;
  // From now on, a frozen vision tower computes each view once, and keeps its features on disk.
  void cache_image_features(const vision::RunOutput& output);

  data::RowCost row_cost() const { return sharing_.cost; }
  void set_row_cost(const data::RowCost& cost) { sharing_.cost = cost; }

  model::Pretrained pretrained;
  comm::World& world;
  ops::Context context;
  Strategy strategy;
  ParamStore store;
  int64_t micro_batch_tokens;  // per rank
  CapturedGraphs recorded_passes;

 private:
  int64_t token_limit() const { return micro_batch_tokens * strategy.mesh.sequence; }

  int64_t max_sequences_;
  data::PackingOptions sharing_;
};

// Opens the model or adapter that `request` names, with all parameters frozen.
model::Pretrained open_for_inference(const model::ModelRequest& request);

}  // namespace braid::engine
