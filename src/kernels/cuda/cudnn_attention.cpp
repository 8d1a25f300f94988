#include "kernels/cuda/cudnn_attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include "core/error.h"

namespace braid::kernels::cuda {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;
using Operand = CudnnAttention::Operand;

// An operand's id is its place in this order. Its offsets have that plus kOffsets.
enum Id { kQ, kK, kV, kOut, kLogSums, kOutGradient, kQGradient, kKGradient, kVGradient, kQueries, kKeys, kOffsets };

// Everything that a graph is built for, but its operands' heads and strides.
struct Extents {
  int64_t slots;
  int64_t longest;
  int64_t all_queries;
  int64_t all_keys;
  bool has_prefixes;
};

void check(const fe::error_t& status) {
  if (status.code != fe::error_code_t::OK) throw RunError("cuDNN: {}", status.err_msg);
}

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw RunError("cuDNN: {}", cudnnGetErrorString(status));
}

// Like the graphs, it serves one thread and its device, and is never destroyed: at exit the driver may be gone.
cudnnHandle_t handle() {
  thread_local cudnnHandle_t made = nullptr;
  if (made == nullptr) check(cudnnCreate(&made));
  return made;
}

int64_t bucket(int64_t count, int64_t least) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(count, least)));
}

// In words. The layout has the query counts and the key counts, in 32 bits, and then each operand's offsets. Every
// part starts on 16 bytes.
int64_t start_of_offsets(int64_t slots, size_t operand) {
  return slots + static_cast<int64_t>(operand) * (slots + 2);
}

class GraphWriter {
 public:
  GraphWriter(fe::graph::Graph& graph, const std::vector<Operand>& operands, const Extents& extents)
      : graph_(graph), operands_(operands), extents_(extents) {}

  void forward() {
    auto attributes = masked(fe::graph::SDPA_attributes().set_generate_stats(true));
    const auto [out, log_sums] = graph_.sdpa(input(kQ), input(kK), input(kV), attributes);
    describe(out, kOut)->set_output(true);
    describe(log_sums, kLogSums)->set_output(true);
  }

  void backward() {
    auto attributes = masked(fe::graph::SDPA_backward_attributes());
    attributes.set_max_total_seq_len_q(extents_.all_queries).set_max_total_seq_len_kv(extents_.all_keys);
    const auto gradients = graph_.sdpa_backward(input(kQ), input(kK), input(kV), input(kOut), input(kOutGradient),
                                                input(kLogSums), attributes);
    for (int i = 0; i < 3; ++i) describe(gradients[i], kQGradient + i)->set_output(true);
  }

 private:
  Node list(int id, int64_t count, fe::DataType_t type) {
    return graph_.tensor(fe::graph::Tensor_attributes()
                             .set_uid(id)
                             .set_dim({count, 1, 1, 1})
                             .set_stride({1, 1, 1, 1})
                             .set_data_type(type));
  }

  Node describe(Node node, int id) {
    const Heads& heads = operands_[id].heads;
    node->set_uid(id)
        .set_dim({extents_.slots, heads.heads, extents_.longest, heads.size})
        .set_stride({extents_.longest * heads.stride, heads.size, heads.stride, 1})
        .set_ragged_offset(list(kOffsets + id, extents_.slots + 1, fe::DataType_t::INT64));
    if (id == kLogSums) node->set_data_type(fe::DataType_t::FLOAT);
    return node;
  }

  Node input(int id) { return describe(graph_.tensor(fe::graph::Tensor_attributes()), id); }

  template <typename Attributes>
  Attributes masked(Attributes attributes) {
    using enum fe::DiagonalAlignment_t;
    return attributes.set_attn_scale(1 / std::sqrt(static_cast<float>(operands_[kQ].heads.size)))
        .set_diagonal_alignment(extents_.has_prefixes ? BOTTOM_RIGHT : TOP_LEFT)
        .set_diagonal_band_right_bound(0)
        .set_padding_mask(true)
        .set_seq_len_q(list(kQueries, extents_.slots, fe::DataType_t::INT32))
        .set_seq_len_kv(list(kKeys, extents_.slots, fe::DataType_t::INT32));
  }

  fe::graph::Graph& graph_;
  const std::vector<Operand>& operands_;
  const Extents& extents_;
};

Extents extents_of(const AttentionProblem& problem) {
  Extents extents{.slots = 4};
  while (extents.slots < std::ssize(problem.spans)) extents.slots *= 4;
  extents.longest = bucket(std::ranges::max(problem.spans, {}, &AttentionSpan::keys).keys, 1024);
  extents.all_queries = bucket(problem.q.tokens, 1024);
  extents.all_keys = bucket(problem.k.tokens, 1024);
  extents.has_prefixes = has_earlier_keys(problem.spans);
  return extents;
}

// Slots past the last span are empty ones at its end.
std::vector<int64_t> layout_of(std::span<const AttentionSpan> spans, const std::vector<Operand>& operands,
                               int64_t slots) {
  std::vector<int64_t> words(start_of_offsets(slots, operands.size()));
  std::vector<int32_t> counts(2 * slots);
  const AttentionSpan end{spans.back().query_begin + spans.back().queries, 0,
                          spans.back().key_begin + spans.back().keys};
  for (int64_t slot = 0; slot <= slots; ++slot) {
    const AttentionSpan& span = slot < std::ssize(spans) ? spans[slot] : end;
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto& [heads, by_keys] = operands[i];
      words[start_of_offsets(slots, i) + slot] = (by_keys ? span.key_begin : span.query_begin) * heads.stride;
    }
    if (slot == slots) break;
    counts[slot] = static_cast<int32_t>(span.queries);
    counts[slots + slot] = static_cast<int32_t>(span.keys);
  }
  std::memcpy(words.data(), counts.data(), counts.size() * sizeof(int32_t));
  return words;
}

}  // namespace

struct CudnnAttention::Graph {
  Graph(const std::vector<Operand>& operands, const Extents& extents) {
    graph.set_io_data_type(operands[kQ].heads.dtype == DType::bf16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    GraphWriter writer(graph, operands, extents);
    operands.size() > kOutGradient ? writer.backward() : writer.forward();
    check(graph.build(handle(), {fe::HeurMode_t::A}));
    check(graph.get_workspace_size(workspace_bytes));
  }

  fe::graph::Graph graph;
  int64_t workspace_bytes = 0;
};

CudnnAttention::CudnnAttention(const AttentionProblem& problem, const std::optional<AttentionGradients>& gradients) {
  const Matrix& sums = problem.log_sums;
  operands_ = {{problem.q, false},
               {problem.k, true},
               {problem.v, true},
               {problem.out, false},
               {{sums.data, DType::f32, sums.rows, sums.columns, 1, sums.stride}, false}};
  if (gradients) {
    operands_.insert(operands_.end(),
                     {{gradients->out, false}, {gradients->q, false}, {gradients->k, true}, {gradients->v, true}});
  }
  Extents extents = extents_of(problem);
  // Only backward has a workspace that grows with them.
  if (!gradients) extents.all_queries = extents.all_keys = 0;
  slots_ = extents.slots;
  layout_ = layout_of(problem.spans, operands_, slots_);

  std::vector<int64_t> key{extents.slots,    extents.longest,      extents.all_queries,
                           extents.all_keys, extents.has_prefixes, static_cast<int>(problem.q.dtype)};
  for (const auto& [heads, by_keys] : operands_) key.insert(key.end(), {heads.heads, heads.size, heads.stride});
  thread_local auto& built = *new std::map<std::vector<int64_t>, Graph>;
  graph_ = &built.try_emplace(std::move(key), operands_, extents).first->second;
}

int64_t CudnnAttention::workspace_bytes() const {
  return graph_->workspace_bytes;
}

void CudnnAttention::run(int64_t* layout, void* workspace, cudaStream_t stream) const {
  std::unordered_map<int64_t, void*> pointers{{kQueries, layout}, {kKeys, layout + slots_ / 2}};
  for (size_t id = 0; id < operands_.size(); ++id) {
    pointers[id] = operands_[id].heads.data;
    pointers[kOffsets + id] = layout + start_of_offsets(slots_, id);
  }
  check(cudnnSetStream(handle(), stream));
  check(graph_->graph.execute(handle(), pointers, workspace));
}

}  // namespace braid::kernels::cuda
