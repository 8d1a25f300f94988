#include "engine/schedule/verifier.h"

#include <deque>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include <fmt/format.h>

namespace braid::engine {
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

// Models one rank as the executor runs it: the host computes in program order, and queues the rest on other streams.
class SimulatedRank {
 public:
  SimulatedRank(const Program& program, const std::vector<std::vector<int>>& waits, Streams streams)
      : program_(program), waits_(waits), streams_(streams), done_(program.size()) {}

  // Runs every instruction that can finish without another rank.
  void run_alone() {
    finish_if_local();
    while (may_issue() && issued_ < std::ssize(program_)) {
      queue(program_[issued_].stream()).push_back(issued_);
      ++issued_;
      finish_if_local();
    }
  }

  const Instruction* next(StreamId stream) {
    return queue(stream).empty() ? nullptr : &program_[queue(stream).front()];
  }

  const Instruction* ready(StreamId stream) {
    const auto is_done = [&](int at) -> bool { return done_[at]; };
    return !queue(stream).empty() && std::ranges::all_of(waits_[queue(stream).front()], is_done) ? next(stream)
                                                                                                 : nullptr;
  }

  void finish(StreamId stream) {
    done_[queue(stream).front()] = true;
    queue(stream).pop_front();
  }

  bool is_exchanging(const Resource& resource) {
    const Instruction* exchange = ready(StreamId::stage);
    return exchange != nullptr && !transferred_.contains(resource) &&
           (exchange->reads_from(resource) || exchange->writes_to(resource));
  }

  void mark_transferred(const Resource& resource) {
    transferred_.insert(resource);
    const Instruction& exchange = *next(StreamId::stage);
    if (transferred_.size() < exchange.reads.size() + exchange.writes.size()) return;
    transferred_.clear();
    finish(StreamId::stage);
  }

 private:
  bool may_issue() {
    if (streams_ == Streams::overlapping) return queue(StreamId::compute).empty();
    return std::ranges::all_of(kStreams, [&](StreamId stream) { return queue(stream).empty(); });
  }

  void finish_if_local() {
    bool progressed = true;
    while (progressed) {
      progressed = false;
      for (const StreamId stream : {StreamId::compute, StreamId::inbound, StreamId::outbound}) {
        const Instruction* next = ready(stream);
        if (next == nullptr || next->among) continue;
        finish(stream);
        progressed = true;
      }
    }
  }

  std::deque<int>& queue(StreamId stream) { return queues_[stream]; }

  const Program& program_;
  const std::vector<std::vector<int>>& waits_;
  Streams streams_;
  std::vector<bool> done_;
  PerStream<std::deque<int>> queues_;
  std::set<Resource> transferred_;  // what the current exchange has transferred so far
  int issued_ = 0;
};

// Advances all ranks until they finish, disagree on a collective, or deadlock.
class Simulation {
 public:
  Simulation(std::vector<SimulatedRank> ranks, const ModelSpec& model, const Mesh& mesh)
      : ranks_(std::move(ranks)), model_(model), mesh_(mesh) {}

  Fault run() {
    while (!mismatch_ && progressed_) {
      progressed_ = false;
      for (SimulatedRank& rank : ranks_) rank.run_alone();
      for (int rank = 0; rank < mesh_.ranks; ++rank) {
        for (const StreamId stream : kStreams) try_next(rank, stream);
      }
    }
    return mismatch_ ? mismatch_ : first_stuck();
  }

 private:
  void try_next(int rank, StreamId stream) {
    const Instruction* own = ranks_[rank].ready(stream);
    if (own == nullptr || !own->among) return;
    if (own->op == Instruction::exchange) {
      for (const Resource& sent : own->reads) try_send(rank, sent);
    } else if (mesh_.index(*own->among, rank) == 0) {
      try_collective(rank, *own, *own->among);
    }
  }

  void try_send(int rank, const Resource& sent) {
    const int stage = mesh_.index(Axis::stage, rank);
    SimulatedRank& receiver = ranks_[rank + (sent.stage_after(stage, mesh_.stages) - stage) * mesh_.stage_ranks()];
    if (!ranks_[rank].is_exchanging(sent) || !receiver.is_exchanging(sent)) return;
    ranks_[rank].mark_transferred(sent);
    receiver.mark_transferred(sent);
    progressed_ = true;
  }

  void try_collective(int first, const Instruction& own, Axis axis) {
    const std::vector<int> members = mesh_.members(axis, first);
    const auto is_in = [&](int member) {
      const Instruction* theirs = ranks_[member].ready(own.stream());
      return theirs != nullptr && theirs->among == axis;
    };
    if (!std::ranges::all_of(members, is_in)) return;
    for (const int member : members) {
      const Instruction& theirs = *ranks_[member].next(own.stream());
      if (!mismatch_ && (theirs.op != own.op || theirs.target != own.target || theirs.micro_batch != own.micro_batch)) {
        mismatch_ = fmt::format("rank {} is in {} while rank {} is in {}", first, describe(own, model_), member,
                                describe(theirs, model_));
      }
      ranks_[member].finish(own.stream());
    }
    progressed_ = true;
  }

  // Checks the background streams first, since a stuck compute stream is usually waiting for one of them.
  Fault first_stuck() {
    for (const StreamId stream : kStreams | std::views::reverse) {
      for (int rank = 0; rank < mesh_.ranks; ++rank) {
        if (const Instruction* stuck = ranks_[rank].next(stream))
          return fmt::format("deadlock: rank {} never gets past {}", rank, describe(*stuck, model_));
      }
    }
    return std::nullopt;
  }

  std::vector<SimulatedRank> ranks_;
  const ModelSpec& model_;
  const Mesh& mesh_;
  bool progressed_ = true;
  Fault mismatch_;
};

}  // namespace

Fault find_fault(std::span<const Program* const> programs, const ModelSpec& model, const Mesh& mesh, Streams streams) {
  std::map<const Program*, std::vector<std::vector<int>>> waits;
  std::vector<SimulatedRank> ranks;
  for (const Program* program : programs) {
    if (!waits.contains(program)) {
      if (const Fault fault = find_lifetime_fault(*program, model))
        return fmt::format("on rank {}, {}", ranks.size(), *fault);
      waits[program] = waits_of(*program);
    }
    ranks.emplace_back(*program, waits[program], streams);
  }
  return Simulation(std::move(ranks), model, mesh).run();
}

}  // namespace braid::engine
