#include "backend/comm/in_process.h"

#include <map>
#include <optional>

#include "base/error.h"

namespace braid::comm {
namespace {

struct Parcel {
  Tensor tensor;
  ops::Event ready;  // first to be read, and then to be written again
  bool taken = false;
};

struct PostOffice {
  using Route = std::tuple<std::string, int, int>;  // group, from, to

  std::mutex mutex;
  std::condition_variable changed;
  std::map<Route, std::deque<std::shared_ptr<Parcel>>> waiting;
  std::exception_ptr failure;
};

class ThreadComm final : public Comm {
 public:
  ThreadComm(PostOffice& office, std::string name, int rank, int size)
      : Comm(rank, size), office_(office), name_(std::move(name)) {}

 private:
  void transfer(const Transfers& sends, const Transfers& receives) override {
    std::unique_lock lock(office_.mutex);
    const auto wait_until = [&](const auto& condition) {
      office_.changed.notify_all();
      office_.changed.wait(lock, [&] { return condition() || office_.failure; });
      if (!condition()) throw PeerLost("another rank has failed");
    };
    std::vector<std::shared_ptr<Parcel>> sent;
    for (const auto& [peer, tensor] : sends) {
      office_.waiting[{name_, rank(), peer}].push_back(
          sent.emplace_back(std::make_shared<Parcel>(tensor, ops::Event(tensor.device()))));
    }
    for (const auto& [peer, tensor] : receives) {
      auto& queue = office_.waiting[{name_, peer, rank()}];
      wait_until([&] { return !queue.empty(); });
      Parcel& parcel = *queue.front();
      expect(parcel.tensor.sizes() == tensor.sizes() && parcel.tensor.dtype() == tensor.dtype() &&
                 parcel.tensor.device() == tensor.device(),
             "a receive matches its send");
      parcel.ready.wait_on_device();
      tensor.copy_(std::exchange(parcel.tensor, {}));
      parcel.ready = ops::Event(tensor.device());
      parcel.taken = true;
      queue.pop_front();
    }
    wait_until([&] { return std::ranges::all_of(sent, [](const auto& parcel) { return parcel->taken; }); });
    for (const auto& parcel : sent) parcel->ready.wait_on_device();
  }

  PostOffice& office_;
  std::string name_;
};

}  // namespace

void run_ranks_in_process(int ranks, const std::function<void(World&)>& body, int nodes) {
  PostOffice office;
  const auto run_rank = [&](int rank) {
    const auto connect = [&](const std::string& name, const std::vector<int>& members) {
      return std::make_unique<ThreadComm>(office, name, std::ranges::find(members, rank) - members.begin(),
                                          members.size());
    };
    std::optional<World> world;
    try {
      body(world.emplace(rank, ranks, connect, std::to_string(rank * nodes / ranks)));
    } catch (...) {
      const std::scoped_lock lock(office.mutex);
      if (!office.failure) office.failure = std::current_exception();
      office.changed.notify_all();
    }
  };
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) threads[rank] = std::jthread(run_rank, rank);
  threads.clear();
  if (office.failure) std::rethrow_exception(office.failure);
}

}  // namespace braid::comm
