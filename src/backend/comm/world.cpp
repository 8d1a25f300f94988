#include "backend/comm/world.h"

#include <ATen/ops/zeros.h>

#include "backend/comm/messages.h"
#include "base/error.h"
#include "base/json.h"

namespace braid::comm {
namespace {

class SingleRankComm final : public Comm {
 public:
  SingleRankComm() : Comm(0, 1) {}

 private:
  void transfer(const Transfers& /*sends*/, const Transfers& /*receives*/) override {
    expect(false, "a rank sends nothing to itself");
  }
};

// Exchanges a little with every peer. NCCL allocates a pair's buffers on first use, and the plan has to count them.
void warm_up_peers(Comm& comm, c10::Device device) {
  const Tensor values = at::zeros({2, comm.size(), 4}, device);
  Comm::Transfers sends;
  Comm::Transfers receives;
  for (int distance = 1; distance < comm.size(); ++distance) {
    sends.push_back({comm.ahead(distance), values[0][distance]});
    receives.push_back({comm.behind(distance), values[1][distance]});
  }
  comm.exchange(std::move(sends), std::move(receives));
  ops::Event(device).wait_on_host();
}

}  // namespace

World::World() : World(0, 1, nullptr, "") {}

World::World(int rank, int size, Connect connect, const std::string& node)
    : rank_(rank), connect_(std::move(connect)), alone_(std::make_unique<SingleRankComm>()) {
  join(Axis::everyone, {.ranks = size});
  all_gather(everyone(), node).get_to(nodes_);
}

int World::ranks_per_node() const {
  const auto count = static_cast<int>(std::ranges::count(nodes_, nodes_[0]));
  for (int rank = 1; rank < size(); ++rank) {
    if ((nodes_[rank] != nodes_[rank - 1]) != (rank % count == 0)) return 1;
  }
  return size() % count == 0 ? count : 1;
}

void World::connect(const Mesh& mesh, c10::Device device) {
  expect(mesh.ranks == size(), "the mesh has the world's size");
  ++meshes_;
  for (const Axis axis : kAxes) {
    if (members_[axis] != mesh.members(axis, rank_)) join(axis, mesh, device);
  }
}

void World::form(const Mesh& mesh, c10::Device device, bool offloads) {
  connect(mesh, device);
  for (const Axis axis : kAxes) {
    if (comm(axis).size() > 1 && stream_of(axis) != StreamId::compute && !streams_[stream_of(axis)])
      streams_[stream_of(axis)] = std::make_unique<ops::Stream>(device, comm(axis).enqueues_only());
  }
  if (!offloads) return;
  for (const StreamId id : {StreamId::inbound, StreamId::outbound})
    streams_[id] = std::make_unique<ops::Stream>(device);
}

BytesSent World::bytes_sent() const {
  BytesSent sent;
  for (const Axis axis : kAxes) {
    for (int peer = 0; peer < std::ssize(members_[axis]); ++peer) {
      const bool same_node = nodes_[members_[axis][peer]] == node();
      const int64_t bytes = comms_[axis]->bytes_sent_to(peer);
      if (same_node) {
        sent.inside_nodes += bytes;
      } else {
        sent.across_nodes += bytes;
      }
    }
  }
  return sent;
}

void World::join(Axis axis, const Mesh& mesh, c10::Device device) {
  members_[axis] = mesh.members(axis, rank_);
  const std::vector<int>& members = members_[axis];
  const std::string name = fmt::format("{}-{}-{}", meshes_, static_cast<int>(axis), members[0]);
  comms_[axis].reset();
  comms_[axis] = members.size() > 1 ? connect_(name, members) : std::make_unique<SingleRankComm>();
  const bool is_point_to_point = axis == Axis::stage || axis == Axis::sequence || axis == Axis::experts;
  if (is_point_to_point && comm(axis).enqueues_only()) warm_up_peers(comm(axis), device);
}

}  // namespace braid::comm
