#pragma once

#include "backend/comm/comm.h"
#include "backend/device/stream.h"
#include "base/specs/mesh.h"

namespace braid::comm {

struct BytesSent {
  int64_t inside_nodes = 0;
  int64_t across_nodes = 0;
};

// One rank's ties to the others: a Comm for each axis of the mesh, and its lanes.
//
// It should outlive all that can throw. A lane may be waiting for a peer then, and the error has to be reported before
// anything waits for that lane.
class World {
 public:
  World();  // of one rank
  // Every rank makes its own at the same time. `node` is the same for ranks that were started together.
  World(int rank, int size, Connect connect, const std::string& node);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  bool is_first() const { return rank_ == 0; }
  const std::string& node() const { return nodes_[rank_]; }
  // If the nodes have equal runs of neighbouring ranks. Else 1.
  int ranks_per_node() const;
  int ranks_on_own_node() const { return static_cast<int>(std::ranges::count(nodes_, node())); }

  // For the axes of the mesh, which carry the device's tensors. `everyone` carries the host's messages.
  void connect_mesh_by(Connect connect) { connect_ = std::move(connect); }
  // Makes the mesh's communicators, and keeps those that it shares with an earlier mesh. Every rank calls this.
  void connect(const Mesh& mesh, c10::Device device);
  // Connects, and makes the lanes. Every rank calls this, with the same mesh, before it uses any axis but `everyone`.
  void form(const Mesh& mesh, c10::Device device = c10::kCPU, bool offloads = false);

  Comm& everyone() { return comm(Axis::everyone); }
  Comm& alone() { return *alone_; }
  Comm& comm(Axis axis) { return *comms_[axis]; }
  ops::Stream& stream(StreamId id) { return *streams_[id]; }

  // By this rank so far. No lane may be at work.
  BytesSent bytes_sent() const;

  // For tests, to delay lanes: each calls this at the start of every instruction.
  std::function<void(StreamId stream)> disturb;

 private:
  void join(Axis axis, const Mesh& mesh, c10::Device device = c10::kCPU);

  int rank_;
  Connect connect_;
  int meshes_ = 0;                  // connected so far
  std::vector<std::string> nodes_;  // each rank's
  PerAxis<std::vector<int>> members_;
  PerAxis<std::unique_ptr<Comm>> comms_;
  std::unique_ptr<Comm> alone_;
  PerStream<std::unique_ptr<ops::Stream>> streams_;
};

}  // namespace braid::comm
