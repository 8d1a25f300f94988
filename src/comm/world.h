#pragma once

#include <array>

#include "comm/comm.h"
#include "core/mesh.h"
#include "ops/lane.h"

namespace braid {

// One rank's ties to the others: a Comm and a lane for each axis of the mesh.
//
// It should outlive all that can throw. A lane may be waiting for a peer then, and the error has to be reported before
// anything waits for that lane.
class World {
 public:
  World();  // of one rank
  World(int rank, int size, Connect connect, std::string node = "");

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_first() const { return rank_ == 0; }
  const std::string& node() const { return node_; }  // the same for ranks that were started together

  // Every rank calls this, with the same mesh, before it uses any axis but `everyone`.
  void form(const Mesh& mesh);

  Comm& everyone() { return comm(Axis::everyone); }
  Comm& comm(Axis axis) { return *comms_[static_cast<int>(axis)]; }
  ops::Lane& lane(Axis axis) { return *lanes_[static_cast<int>(axis)]; }

  // For tests, to delay lanes: each calls this at the start of every instruction.
  std::function<void(Axis lane)> disturb;

 private:
  void join(Axis axis, const Mesh& mesh);

  int rank_;
  int size_;
  Connect connect_;
  std::string node_;
  std::array<std::unique_ptr<Comm>, kAxes> comms_;
  std::array<std::unique_ptr<ops::Lane>, kAxes> lanes_;
};

}  // namespace braid
