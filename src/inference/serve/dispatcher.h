#pragma once

#include <condition_variable>

#include "inference/generate/generator.h"
#include "inference/serve/metrics.h"

namespace braid::inference {

// Carries requests from the clients' threads to the generator's, and pieces back. No client can hold up a pass.
class Dispatcher {
  struct Mailbox;

 public:
  struct Delivery {
    size_t answer;
    Piece piece;
  };

  // One call's place among those in progress. Its answers stop when this goes.
  class Ticket {
   public:
    // An ApiError if there is no place.
    explicit Ticket(Dispatcher& dispatcher);
    Ticket(const Ticket&) = delete;
    ~Ticket();

    void submit(std::vector<Request> answers, bool each_piece);
    // What has come. It waits only for a moment, so that the caller can look after its client.
    std::vector<Delivery> collect();

   private:
    Dispatcher& dispatcher_;
    std::shared_ptr<Mailbox> mailbox_;
  };

  Dispatcher(Generator& generator, int64_t most_calls, Metrics& metrics)
      : generator_(generator), most_calls_(most_calls), metrics_(metrics) {}

  // An ApiError if it is stopping.
  void check_open() const;
  // Generates until it is told to stop, and then until all tickets have gone.
  void run(const std::function<bool()>& told_to_stop);

 private:
  void generate(const std::function<bool()>& told_to_stop);

  Generator& generator_;
  int64_t most_calls_;
  Metrics& metrics_;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Request> arrived_;
  int64_t calls_ = 0;
  std::atomic<int64_t> latest_group_ = 0;
};

}  // namespace braid::inference
