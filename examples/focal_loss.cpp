// Trains a LoRA adapter with focal loss, -(1 - p)^2 log p, which weighs the tokens that the model finds hard.
// Usage: focal_loss MODEL DATA OUTPUT_DIR

#include "data/packing/batch_sampler.h"
#include "engine/session/session.h"

int main(int argc, char** argv) try {
  using namespace braid;
  if (argc != 4) throw InputError("usage: focal_loss MODEL DATA OUTPUT_DIR");
  ops::start_host();
  engine::Session session({.model = argv[1]}, model::lora(16));
  const data::Dataset dataset = session.load_data(argv[2]);
  data::BatchSampler batches(dataset.groups(), /*batch_size=*/4, /*shuffle=*/false, RandomKey(0));

  for (int step = 0; step < 12; ++step) {
    const std::vector<int64_t> rows = dataset.rows_of(batches.rows_of(step));
    int64_t labels = 0;
    for (const int64_t row : rows) labels += dataset[row].label_count();
    // A loss is given as its derivative with respect to each label's log-prob.
    session.forward_backward(dataset, rows, [&](const engine::ScoredToken& token) {
      const double p = std::exp(token.log_prob);
      return (1 - p) * (2 * p * token.log_prob - (1 - p)) / static_cast<double>(labels);
    });
    fmt::print("step {}: gradient norm {}\n", step + 1, session.optim_step(/*learning_rate=*/1e-3).grad_norm);
  }
  fmt::print("{}\n", session.sample({"Who are you?"}, {.max_tokens = 32}).front().text);
  session.save(argv[3]);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
