#include "plan/search.h"

#include <ranges>

#include "base/arithmetic.h"
#include "plan/choices.h"

namespace braid::plan {
namespace {

// In Estimator::spent, so that the choice never depends on a clock. It is about two seconds.
constexpr int64_t kSearchBudget = 300'000;
constexpr double kShareForStarts = 0.5;  // the rest is for making them fit

// Times are estimates, so each departure from the plain layout has to win this share of a step, and this long.
constexpr double kDepartureShare = 0.03;
constexpr double kDepartureSeconds = 0.01;

// Each start is an arrangement of the ranks and a size of micro-batch. From each that could still win, the search adds
// whichever saving frees most for its time until the job fits, and then drops those that it can do without.
class Search {
 public:
  Search(const Problem& problem, bool freely)
      : problem_(problem),
        estimator_(problem),
        arrangements_(arrangements(problem, freely)),
        sizes_(micro_batch_sizes(problem)) {
    plain_ = arrangements_.at(0);
    plain_.micro_batch_tokens = sizes_[0];
  }

  // Something that fits, if anything does.
  Estimate first_answer() {
    Estimate nearest = estimator_.estimate(plain_);
    Estimate on_device = nearest;
    for (config::Options layout : most_divided()) {
      layout.micro_batch_tokens = sizes_.back();
      for (const std::string tier : {"", "host", "disk"}) {
        if (nearest.fits()) return nearest;
        const Estimate lean = estimator_.estimate(leanest_layout(problem_, layout, tier));
        if (tier.empty()) keep_nearer(on_device, lean);
        keep_nearer(nearest, lean);
      }
    }
    // It may take a mix of tiers, which is sought from both ends.
    nearest = make_fit(nearest);
    if (!nearest.fits()) keep_nearer(nearest, make_fit(on_device));
    return nearest;
  }

  Estimate best_answer() {
    Estimate best = first_answer();
    if (!best.fits()) return best;
    spent_on_first_ = estimator_.spent();
    const auto offer = [&](const Estimate& other) {
      if (other.fits() && cost_of(other) < cost_of(best)) best = other;
    };
    std::vector<Estimate> tried;
    for (const auto& [state_spills, least_cost, layout] : starts()) {
      if (has_spent(kShareForStarts)) break;
      if (least_cost >= cost_of(best)) continue;
      offer(tried.emplace_back(estimator_.estimate(layout)));
    }
    std::ranges::stable_sort(tried, {}, [&](const Estimate& start) { return promise_of(start); });
    for (const Estimate& start : tried) {
      if (has_spent(1)) break;
      if (!start.fits() && cost_of(start) < cost_of(best)) offer(speed_up(make_fit(start, cost_of(best))));
    }
    return speed_up(best);
  }

 private:
  bool has_spent(double share) const {
    return spent_on_first_ && estimator_.spent() - *spent_on_first_ > share * kSearchBudget;
  }

  double cost_of(double seconds, const config::Options& layout) const {
    // The disk counts as one more: its rate is measured in a burst, which a disk's cache flatters.
    const int departures = distance_between(layout, plain_) + (offloads_to_disk(layout) ? 1 : 0);
    return seconds + departures * (kDepartureShare * seconds + kDepartureSeconds);
  }
  double cost_of(const Estimate& estimate) const { return cost_of(estimate.step_seconds, estimate.options); }

  // Only an order to try them in: the more has to be saved, the more it will cost.
  double promise_of(const Estimate& start) const {
    return cost_of(start) * (1 + 1.0 * start.excess_bytes / start.needed[Tier::device]);
  }

  static void keep_nearer(Estimate& nearest, const Estimate& other) {
    if (other.excess_bytes < nearest.excess_bytes) nearest = other;
  }

  // Full sharding, alone and with the most sequence ranks, then the longest pipeline, and the most expert ranks.
  std::vector<config::Options> most_divided() const {
    const auto greatest = [&](auto rank_by) {
      return std::ranges::max(arrangements_, {},
                              [&](const config::Options& layout) { return std::pair(rank_by(layout), layout.zero); });
    };
    std::vector<config::Options> found;
    for (const config::Options& layout : {greatest([](const config::Options&) { return 0; }),
                                          greatest([](const config::Options& one) { return one.sequence_parallel; }),
                                          greatest([](const config::Options& one) { return one.pipeline_stages; }),
                                          greatest([](const config::Options& one) { return one.expert_parallel; })}) {
      if (found.empty() || distance_between(layout, found[0]) > 0) found.push_back(layout);
    }
    return found;
  }

  // Those whose state fits come first, and then those that compute least.
  std::vector<std::tuple<bool, double, config::Options>> starts() {
    std::vector<std::tuple<bool, double, config::Options>> found;
    const double rate = problem_.speeds({}).flops;
    for (config::Options layout : arrangements_) {
      std::set<Shape> packings;
      for (const int64_t size : sizes_) {
        layout.micro_batch_tokens = size;
        const auto [state_fits, flops, packing] = estimator_.quick_estimate(layout);
        if (packings.insert(packing).second) found.emplace_back(!state_fits, cost_of(flops / rate, layout), layout);
      }
    }
    std::ranges::stable_sort(found, {},
                             [](const auto& start) { return std::pair(std::get<0>(start), std::get<1>(start)); });
    return found;
  }

  // Gives up once it costs `too_costly`, or nothing helps.
  Estimate make_fit(Estimate current, double too_costly = INFINITY) {
    while (!current.fits() && cost_of(current) < too_costly && !has_spent(1)) {
      std::optional<Estimate> next;
      const auto price_of = [&](const Estimate& leaner) {
        return (cost_of(leaner) - cost_of(current)) / static_cast<double>(current.excess_bytes - leaner.excess_bytes);
      };
      for (const config::Options& layout : leaner_layouts(problem_, current.options)) {
        Estimate leaner = recomputing_least(estimator_.estimate(layout));
        if (leaner.excess_bytes < current.excess_bytes && (!next || price_of(leaner) < price_of(*next)))
          next = std::move(leaner);
      }
      if (!next) break;
      current = std::move(*next);
    }
    return current;
  }

  Estimate speed_up(Estimate current) {
    for (bool helped = current.fits(); std::exchange(helped, false);) {
      for (const config::Options& layout : quicker_layouts(problem_, current.options)) {
        Estimate quicker = estimator_.estimate(layout);
        if (!quicker.fits() || cost_of(quicker) >= cost_of(current)) continue;
        current = std::move(quicker);
        helped = true;
      }
    }
    return recomputing_least(std::move(current));
  }

  // By bisection, if the number of blocks is the planner's to choose.
  Estimate recomputing_least(Estimate current) {
    if (!current.fits() || problem_.options.recompute || current.options.recompute != true) return current;
    config::Options layout = current.options;
    const int64_t blocks = ceil_div(std::ssize(problem_.pretrained->model.units) - 2, current.strategy.mesh.stages);
    for (int64_t too_few = 0, enough = layout.recompute_blocks.value_or(blocks); too_few + 1 < enough;) {
      layout.recompute_blocks = (too_few + enough) / 2;
      Estimate fewer = estimator_.estimate(layout);
      (fewer.fits() ? enough : too_few) = *layout.recompute_blocks;
      if (fewer.fits() && fewer.step_seconds < 1.001 * current.step_seconds) current = std::move(fewer);
    }
    return current;
  }

  const Problem& problem_;
  Estimator estimator_;
  std::vector<config::Options> arrangements_;
  std::vector<int64_t> sizes_;
  config::Options plain_;
  std::optional<int64_t> spent_on_first_;  // the budget starts once there is an answer
};

// A user who asks for recompute wants memory back, so attention is run again too wherever that is cheap.
Problem with_recompute_settled(Problem problem) {
  constexpr double kCheap = 1.08;
  config::Options& given = problem.options;
  if (given.recompute_blocks || given.recompute_attention == true) given.recompute = true;
  if (given.recompute != true || given.recompute_attention) return problem;
  const auto flops_with = [&](bool attention) {
    config::Options layout = given;
    layout.micro_batch_tokens = 1;
    layout.recompute_blocks.reset();
    layout.recompute_attention = attention;
    return Estimator(problem).quick_estimate(layout).flops;
  };
  if (flops_with(true) < kCheap * flops_with(false)) given.recompute_attention = true;
  return problem;
}

}  // namespace

Estimate choose_layout(const Problem& problem) {
  const Problem settled = with_recompute_settled(problem);
  Estimate chosen = Search(settled, false).best_answer();
  if (!chosen.fits() && arrangements(settled, true).size() > arrangements(settled, false).size())
    chosen = Search(settled, true).best_answer();
  chosen.options = with_layout_filled_in(chosen.options, chosen.strategy);
  chosen.options.max_sequences = chosen.sequences;
  if (chosen.sequences) chosen.options.gather_for_generation = chosen.strategy.gathers_for_generation;
  return chosen;
}

bool has_layout(const Problem& problem) {
  return Search(with_recompute_settled(problem), true).first_answer().fits();
}

}  // namespace braid::plan
