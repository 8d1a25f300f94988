#include "backend/comm/in_process.h"

#include <map>
#include <optional>

#include "base/error.h"

namespace braid::comm {
namespace {

struct Message {
  Tensor tensor;
  ops::Event ready;  // first marks that the tensor can be read, and then that the sender may overwrite it
  bool received = false;
};

struct Mailbox {
  using Route = std::tuple<std::string, int, int>;  // group, from, to

  std::mutex mutex;
  std::condition_variable changed;
  std::map<Route, std::deque<std::shared_ptr<Message>>> waiting;
  std::exception_ptr failure;
};

class ThreadComm final : public Comm {
 public:
  ThreadComm(Mailbox& mailbox, std::string name, int rank, int size)
      : Comm(rank, size), mailbox_(mailbox), name_(std::move(name)) {}

 private:
  void transfer(const Transfers& sends, const Transfers& receives) override {
    std::unique_lock lock(mailbox_.mutex);
    const auto wait_until = [&](const auto& condition) {
      mailbox_.changed.notify_all();
      mailbox_.changed.wait(lock, [&] { return condition() || mailbox_.failure; });
      if (!condition()) throw PeerLost("another rank has failed");
    };
    std::vector<std::shared_ptr<Message>> sent;
    for (const auto& [peer, tensor] : sends) {
      sent.push_back(std::make_shared<Message>(tensor, ops::Event(tensor.device())));
      mailbox_.waiting[{name_, rank(), peer}].push_back(sent.back());
    }
    for (const auto& [peer, tensor] : receives) {
      auto& queue = mailbox_.waiting[{name_, peer, rank()}];
      wait_until([&] { return !queue.empty(); });
      Message& message = *queue.front();
      expect(message.tensor.sizes() == tensor.sizes() && message.tensor.dtype() == tensor.dtype() &&
                 message.tensor.device() == tensor.device(),
             "a receive matches its send");
      message.ready.wait_on_device();
      tensor.copy_(std::exchange(message.tensor, {}));
      message.ready = ops::Event(tensor.device());
      message.received = true;
      queue.pop_front();
    }
    wait_until([&] { return std::ranges::all_of(sent, [](const auto& message) { return message->received; }); });
    for (const auto& message : sent) message->ready.wait_on_device();
  }

  Mailbox& mailbox_;
  std::string name_;
};

}  // namespace

void run_ranks_in_process(int ranks, const std::function<void(World&)>& body, int nodes) {
  Mailbox mailbox;
  const auto run_rank = [&](int rank) {
    const auto connect = [&](const std::string& name, const std::vector<int>& members) {
      return std::make_unique<ThreadComm>(mailbox, name, std::ranges::find(members, rank) - members.begin(),
                                          members.size());
    };
    std::optional<World> world;
    try {
      world.emplace(rank, ranks, connect, std::to_string(rank * nodes / ranks));
      body(*world);
    } catch (...) {
      const std::scoped_lock lock(mailbox.mutex);
      if (!mailbox.failure) mailbox.failure = std::current_exception();
      mailbox.changed.notify_all();
    }
  };
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) threads[rank] = std::jthread(run_rank, rank);
  threads.clear();
  if (mailbox.failure) std::rethrow_exception(mailbox.failure);
}

}  // namespace braid::comm
