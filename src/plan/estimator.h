#pragma once

#include "plan/memory_breakdown.h"
#include "plan/problem.h"

namespace braid::plan {

// What a layout would do. Each tier's figures are of the rank that has most there.
struct Estimate {
  config::Options options;  // with the layout
  Strategy strategy;
  PerTier<MemoryBreakdown> memory;
  PerTier<int64_t> needed;           // with room for what no plan can count
  int64_t excess_bytes = 0;          // over the limits, with the disk's counting for most
  int64_t checkpoint_bytes = 0;      // of the largest rank's file
  std::optional<int64_t> sequences;  // that a rank generates at once
  double step_seconds = 0;
  double idle_share = 0;  // the pipeline's bubble
  // By the busiest rank, in a step.
  double sent_inside_nodes = 0;
  double sent_across_nodes = 0;
  PerTier<double> offload_bytes;

  bool fits() const { return excess_bytes == 0; }
};

// Simulates the programs of layouts. It remembers the dry runs that they share.
class Estimator {
 public:
  // If `skewed`, memory is for the worst that routers could do, and else for even loads. Time is always for even ones.
  explicit Estimator(const Problem& problem, bool skewed = true) : problem_(problem), skewed_(skewed) {}

  // Options that are unset count as off.
  Estimate estimate(const config::Options& layout);

  // What can be said of a layout with no program.
  struct QuickEstimate {
    bool state_fits;
    double flops;   // of a rank, with the pipeline's bubble
    Shape packing;  // the same for two sizes of micro-batch that pack alike
  };
  QuickEstimate quick_estimate(const config::Options& layout);

  // A measure of the work done so far, which is the same on every machine.
  int64_t spent() const { return spent_; }

 private:
  struct Split {
    std::vector<int64_t> unit_costs;
    ModelSpec model;
  };
  struct Packing {
    int64_t most_micro_batches;
    double micro_batches;  // of the typical kind
    data::BatchShape largest;
    data::BatchShape typical;
  };

  // How generation spends what memory the layout leaves it.
  struct WayToGenerate {
    std::optional<int64_t> sequences;
    bool gathers = true;
    std::vector<engine::Simulated> peaks;  // each stage's
    int64_t graph_bytes = 0;               // the CUDA graphs' pool, which is held during training too
    double seconds = 0;                    // of a rollout, or with none, of an evaluation's answers
  };

  // In generation.cpp. There is one, that takes nothing, if the job does not generate.
  std::vector<WayToGenerate> ways_to_generate(const config::Options& layout, Strategy strategy, const ModelSpec& model);
  void add_load(std::span<WayToGenerate> ways, const engine::GenerationLoad& load, const config::Options& layout,
                const Strategy& strategy, const ModelSpec& model);

  std::pair<Strategy, const ModelSpec&> lay_out(const config::Options& layout);
  Packing packing_of(const data::RowProfile& rows, const config::Options& layout, const Mesh& mesh) const;
  const engine::Footprints& footprints_of(const data::BatchShape& shape, const Strategy& strategy, bool skewed = false);
  int64_t generated_code_bytes(const Packing& packing, const Strategy& strategy);
  void settle(Estimate& estimate, PerTier<MemoryBreakdown> stage, int64_t code_bytes) const;

  const Problem& problem_;
  bool skewed_;
  std::map<Shape, Split> splits_;
  std::map<int, nn::Model> on_expert_ranks_;
  std::map<std::tuple<data::BatchShape, int, int, Savings, bool>, engine::Footprints> footprints_;
  int64_t spent_ = 0;
};

}  // namespace braid::plan
