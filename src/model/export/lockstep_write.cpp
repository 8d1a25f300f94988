#include "model/export/lockstep_write.h"

#include "backend/comm/messages.h"
#include "base/json.h"

namespace braid::model {
namespace {

// Receives the whole tensor even if the sink fails. Returns the sink's error, or null.
std::exception_ptr produce_to_the_end(const checkpoint::TensorToWrite& tensor, const checkpoint::TensorSink& sink) {
  std::exception_ptr failure;
  tensor.produce([&](const Tensor& run) {
    try {
      if (!failure) sink(run);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
  });
  return failure;
}

// Returns why the write failed, or null.
Json write_on_first_rank(const std::vector<checkpoint::TensorToWrite>& tensors, bool is_alone,
                         const std::function<void(const std::vector<checkpoint::TensorToWrite>&)>& write) {
  size_t begun = 0;
  size_t received = 0;
  std::vector<checkpoint::TensorToWrite> counted = tensors;
  for (size_t index = 0; index < tensors.size(); ++index) {
    counted[index].produce = [&, index](const checkpoint::TensorSink& sink) {
      ++begun;
      const std::exception_ptr failure = produce_to_the_end(tensors[index], sink);
      ++received;
      if (failure) std::rethrow_exception(failure);
    };
  }
  try {
    write(counted);
    return nullptr;
  } catch (const std::exception& error) {
    if (is_alone) return error.what();
    // The communication itself failed, so the ranks are out of sync.
    if (begun != received) throw;
    for (const checkpoint::TensorToWrite& unsent : std::span(tensors).subspan(received))
      unsent.produce([](const Tensor&) {});
    return error.what();
  }
}

}  // namespace

void write_in_lockstep(comm::Comm& everyone, const std::vector<checkpoint::TensorToWrite>& tensors,
                       const std::function<void(const std::vector<checkpoint::TensorToWrite>&)>& write) {
  Json failure;
  if (everyone.rank() == 0) {
    failure = write_on_first_rank(tensors, everyone.size() == 1, write);
  } else {
    for (const checkpoint::TensorToWrite& tensor : tensors) tensor.produce({});
  }
  failure = comm::broadcast(everyone, failure);
  if (!failure.is_null()) throw WriteFailed("{}", failure.get<std::string>());
}

}  // namespace braid::model
