#include "schedule/verifier.h"

#include <array>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include <fmt/format.h>

namespace braid {
namespace {

using enum Resource::Kind;
using Fault = std::optional<std::string>;

class Lifetimes {
 public:
  const char* fault_in(const Instruction& instruction) {
    for (const Resource& read : instruction.reads) {
      if (read.kind != weights && !written_.contains(read)) return "reads what nothing has written";
      if (released_.contains(read)) return "reads what has been released";
      read_.insert(read);
    }
    for (const Resource& written : instruction.writes) {
      if (released_.contains(written)) return "writes what has been released";
      if (written.kind == gradients && written_.contains({squares, written.index}))
        return "comes after its gradients were measured";
      if (instruction.op != Instruction::release) {
        written_.insert(written);
        continue;
      }
      if (!written_.contains(written)) return "frees what nothing has written";
      if (written.kind == unreduced && !read_.contains(written)) return "frees gradients that were never reduced";
      released_.insert(written);
    }
    return nullptr;
  }

  const char* fault_at_end(int units) const {
    for (const Resource& resource : written_) {
      const bool is_result = resource.kind == activation && resource.index == units;
      if (resource.transient() && !is_result && !released_.contains(resource)) return "leaves a buffer unreleased";
      if (resource.kind != gradients) continue;
      if (!read_.contains({squares, resource.index})) return "leaves a group's gradients out of the norm";
      if (!written_.contains({moments, resource.index})) return "never updates a group that has gradients";
    }
    return nullptr;
  }

 private:
  std::set<Resource> written_;
  std::set<Resource> read_;
  std::set<Resource> released_;
};

Fault find_lifetime_fault(const Program& program, const ModelSpec& model) {
  Lifetimes lifetimes;
  for (size_t at = 0; at < program.size(); ++at) {
    if (const char* fault = lifetimes.fault_in(program[at]))
      return fmt::format("instruction {} ({}) {}", at, describe(program[at], model), fault);
  }
  if (const char* fault = lifetimes.fault_at_end(std::ssize(model.units))) return fmt::format("the program {}", fault);
  return std::nullopt;
}

// One rank as the executor runs it: the host computes in program order, and hands the rest to the other lanes.
class RankInFlight {
 public:
  RankInFlight(const Program& program, const std::vector<std::vector<int>>& waits)
      : program_(program), waits_(waits), done_(program.size()) {}

  // Does all that needs no other rank.
  void run_alone() {
    finish_if_local();
    while (queue(Axis::everyone).empty() && issued_ < std::ssize(program_)) {
      queue(program_[issued_].lane()).push_back(issued_);
      ++issued_;
      finish_if_local();
    }
  }

  const Instruction* next(Axis lane) { return queue(lane).empty() ? nullptr : &program_[queue(lane).front()]; }

  const Instruction* ready(Axis lane) {
    const auto is_done = [&](int at) -> bool { return done_[at]; };
    return !queue(lane).empty() && std::ranges::all_of(waits_[queue(lane).front()], is_done) ? next(lane) : nullptr;
  }

  void finish(Axis lane) {
    done_[queue(lane).front()] = true;
    queue(lane).pop_front();
  }

 private:
  void finish_if_local() {
    if (const Instruction* next = ready(Axis::everyone); next != nullptr && !next->among) finish(Axis::everyone);
  }

  std::deque<int>& queue(Axis lane) { return queues_[static_cast<int>(lane)]; }

  const Program& program_;
  const std::vector<std::vector<int>>& waits_;
  std::vector<bool> done_;
  std::array<std::deque<int>, kAxes> queues_;
  int issued_ = 0;
};

constexpr std::array kLanes{Axis::replica, Axis::shard, Axis::everyone};

Fault find_deadlock(std::vector<RankInFlight>& ranks, const ModelSpec& model, const Mesh& mesh) {
  for (bool moved = true; std::exchange(moved, false);) {
    for (RankInFlight& rank : ranks) rank.run_alone();
    for (int first = 0; first < mesh.ranks; ++first) {
      for (const Axis lane : kLanes) {
        const Instruction* own = mesh.index(lane, first) == 0 ? ranks[first].ready(lane) : nullptr;
        if (own == nullptr || !own->among) continue;
        const std::vector<int> members = mesh.members(lane, first);
        const auto is_in = [&](int member) {
          return ranks[member].ready(lane) != nullptr && ranks[member].next(lane)->among;
        };
        if (!std::ranges::all_of(members, is_in)) continue;
        for (const int member : members) {
          if (const Instruction& theirs = *ranks[member].next(lane);
              theirs.op != own->op || theirs.target != own->target) {
            return fmt::format("rank {} is in {} while rank {} is in {}", first, describe(*own, model), member,
                               describe(theirs, model));
          }
          ranks[member].finish(lane);
        }
        moved = true;
      }
    }
  }
  for (int rank = 0; rank < mesh.ranks; ++rank) {
    for (const Axis lane : kLanes) {
      if (const Instruction* stuck = ranks[rank].next(lane))
        return fmt::format("deadlock: rank {} never gets past {}", rank, describe(*stuck, model));
    }
  }
  return std::nullopt;
}

}  // namespace

Fault find_fault(std::span<const Program* const> programs, const ModelSpec& model, const Mesh& mesh) {
  std::map<const Program*, std::vector<std::vector<int>>> waits;
  std::vector<RankInFlight> ranks;
  for (const Program* program : programs) {
    if (!waits.contains(program)) {
      if (const Fault fault = find_lifetime_fault(*program, model))
        return fmt::format("on rank {}, {}", ranks.size(), *fault);
      waits[program] = waits_of(*program);
    }
    ranks.emplace_back(*program, waits[program]);
  }
  return find_deadlock(ranks, model, mesh);
}

}  // namespace braid
