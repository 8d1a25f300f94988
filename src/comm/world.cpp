#include "comm/world.h"

#include "core/error.h"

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

World::World() : World(0, 1, nullptr) {}

World::World(int rank, int size, Connect connect, std::string node)
    : rank_(rank), size_(size), connect_(std::move(connect)), node_(std::move(node)) {
  join(Axis::everyone, {.ranks = size});
}

void World::form(const Mesh& mesh) {
  expect(mesh.ranks == size_, "the mesh has the world's size");
  for (const Axis axis : {Axis::shard, Axis::replica}) {
    join(axis, mesh);
    if (mesh.size(axis) > 1) lanes_[static_cast<int>(axis)] = std::make_unique<ops::Lane>();
  }
}

void World::join(Axis axis, const Mesh& mesh) {
  const std::vector<int> members = mesh.members(axis, rank_);
  const std::string name = fmt::format("{}-{}", static_cast<int>(axis), members[0]);
  comms_[static_cast<int>(axis)] = members.size() > 1 ? connect_(name, members) : std::make_unique<Alone>();
}

}  // namespace braid
