#include "comm/world.h"

#include "comm/messages.h"
#include "core/error.h"
#include "core/json.h"

namespace braid {
namespace {

class Alone final : public Comm {
 public:
  Alone() : Comm(0, 1) {}

 private:
  void transfer(const Transfers& /*sends*/, const Transfers& /*receives*/) override {
    expect(false, "a rank sends nothing to itself");
  }
};

}  // namespace

World::World() : World(0, 1, nullptr, "") {}

World::World(int rank, int size, Connect connect, const std::string& node)
    : rank_(rank), connect_(std::move(connect)), alone_(std::make_unique<Alone>()) {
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

void World::form(const Mesh& mesh, c10::Device device, bool offloads) {
  expect(mesh.ranks == size(), "the mesh has the world's size");
  for (const Axis axis : kAxes) {
    if (axis == Axis::everyone) continue;
    join(axis, mesh);
    if (comm(axis).size() > 1 && lane_of(axis) != LaneId::compute && !lanes_[lane_of(axis)])
      lanes_[lane_of(axis)] = std::make_unique<ops::Lane>(device, comm(axis).only_queues());
  }
  if (!offloads) return;
  for (const LaneId id : {LaneId::inbound, LaneId::outbound}) lanes_[id] = std::make_unique<ops::Lane>(device);
}

BytesSent World::bytes_sent() const {
  BytesSent sent;
  for (const Axis axis : kAxes) {
    for (int peer = 0; peer < std::ssize(members_[axis]); ++peer) {
      const bool same_node = nodes_[members_[axis][peer]] == node();
      (same_node ? sent.inside_nodes : sent.across_nodes) += comms_[axis]->bytes_sent_to(peer);
    }
  }
  return sent;
}

void World::join(Axis axis, const Mesh& mesh) {
  const std::vector<int>& members = members_[axis] = mesh.members(axis, rank_);
  const std::string name = fmt::format("{}-{}", static_cast<int>(axis), members[0]);
  comms_[axis] = members.size() > 1 ? connect_(name, members) : std::make_unique<Alone>();
}

}  // namespace braid
