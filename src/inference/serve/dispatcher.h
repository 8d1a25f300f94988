#pragma once

#include <condition_variable>

#include "inference/generate/generator.h"
#include "inference/serve/metrics.h"

namespace braid::inference {

// Carries requests from the clients' threads to the generator's thread, and tokens back. No client can block a forward
// pass.
class Dispatcher {
  struct Mailbox;

 public:
  struct Delivery {
    size_t completion;  // its index in the call
    TokenOutput piece;
  };

  // One call's slot among those in progress. Destroying the ticket cancels the call's requests.
  class Ticket {
   public:
    // Throws an ApiError if the queue is full or the server is shutting down.
    explicit Ticket(Dispatcher& dispatcher);
    Ticket(const Ticket&) = delete;
    ~Ticket();

    void submit(std::vector<Request> requests, bool streaming);
    // Returns the pieces that have arrived. It waits only briefly, so that the caller can check on its client.
    std::vector<Delivery> collect();

   private:
    Dispatcher& dispatcher_;
    std::shared_ptr<Mailbox> mailbox_;
  };

  Dispatcher(Generator& generator, int64_t max_calls, Metrics& metrics)
      : generator_(generator), max_calls_(max_calls), metrics_(metrics) {}

  // Throws an ApiError if the server is shutting down.
  void check_open() const;
  // Generates until `should_stop` returns true, and then until the calls in progress have ended.
  void run(const std::function<bool()>& should_stop);

 private:
  void generate(const std::function<bool()>& should_stop);

  Generator& generator_;
  int64_t max_calls_;
  Metrics& metrics_;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Request> arrived_;
  int64_t calls_ = 0;
  std::atomic<int64_t> last_group_ = 0;
};

}  // namespace braid::inference
