#pragma once

#include "backend/comm/comm.h"
#include "backend/device/stream.h"
#include "base/specs/mesh.h"

namespace braid::comm {

struct BytesSent {
  int64_t inside_nodes = 0;
  int64_t across_nodes = 0;
};

// One rank's communicators, a Comm for each axis of the mesh, and its streams.
//
// A World should outlive all code that can throw. A stream may be blocked on a peer at that point, and the error has to
// be reported before anything waits for that stream.
class World {
 public:
  World();  // a single rank
  // All ranks construct theirs at the same time. `node` is the same for ranks that were launched together.
  World(int rank, int size, Connect connect, const std::string& node);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  bool is_first() const { return rank_ == 0; }
  const std::string& node() const { return nodes_[rank_]; }
  // Returns 1 unless every node has the same number of ranks, and they are consecutive.
  int ranks_per_node() const;
  int ranks_on_own_node() const { return static_cast<int>(std::ranges::count(nodes_, node())); }

  // Sets the back end for the mesh's axes, which carry device tensors. `everyone` keeps carrying host messages.
  void connect_mesh_by(Connect connect) { connect_ = std::move(connect); }
  // Makes the mesh's communicators, and keeps those that it shares with an earlier mesh. Every rank calls this.
  void connect(const Mesh& mesh, c10::Device device);
  // Connects and creates the streams. Every rank calls this with the same mesh before using any axis but `everyone`.
  void form(const Mesh& mesh, c10::Device device = c10::kCPU, bool offloads = false);

  Comm& everyone() { return comm(Axis::everyone); }
  Comm& alone() { return *alone_; }
  Comm& comm(Axis axis) { return *comms_[axis]; }
  ops::Stream& stream(StreamId id) { return *streams_[id]; }

  // The bytes that this rank has sent so far. All streams must be idle.
  BytesSent bytes_sent() const;

  // A hook for tests to delay streams. Each stream calls it at the start of every instruction.
  std::function<void(StreamId stream)> delay_hook;

 private:
  void join(Axis axis, const Mesh& mesh, c10::Device device = c10::kCPU);

  int rank_;
  Connect connect_;
  int meshes_ = 0;                  // how many have been connected so far
  std::vector<std::string> nodes_;  // the node of each rank
  PerAxis<std::vector<int>> members_;
  PerAxis<std::unique_ptr<Comm>> comms_;
  std::unique_ptr<Comm> alone_;
  PerStream<std::unique_ptr<ops::Stream>> streams_;
};

}  // namespace braid::comm
