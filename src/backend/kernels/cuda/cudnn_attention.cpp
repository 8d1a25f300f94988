#include "backend/kernels/cuda/cudnn_attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include "backend/kernels/cuda/cudnn_sizes.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace braid::kernels::cuda {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;
using Operand = CudnnAttention::Operand;

// An operand's cuDNN id is its index in this order. The id of its ragged offsets is that plus kOffsets.
enum Id { kQ, kK, kV, kOut, kLogSumExps, kOutGradient, kQGradient, kKGradient, kVGradient, kQueries, kKeys, kOffsets };

// The sizes that a graph is built for, apart from its operands' heads and strides.
struct Extents {
  int64_t spans;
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

// Like the graphs, the handle serves one thread and its device. It is never destroyed: at exit the driver may be gone.
cudnnHandle_t handle() {
  thread_local cudnnHandle_t made = nullptr;
  if (made == nullptr) check(cudnnCreate(&made));
  return made;
}

// These give where a call's lists begin in its layout, in 64-bit words. First come the query counts and the key counts,
// in 32 bits, and then each operand's offsets. Every list is 16-byte aligned.
int64_t start_of_key_counts(int64_t spans) {
  return round_up(spans, 4) / 2;
}

int64_t start_of_offsets(int64_t spans, size_t operand) {
  return 2 * start_of_key_counts(spans) + static_cast<int64_t>(operand) * round_up(spans + 1, 2);
}

class GraphWriter {
 public:
  GraphWriter(fe::graph::Graph& graph, const std::vector<Operand>& operands, const Extents& extents)
      : graph_(graph), operands_(operands), extents_(extents) {}

  void forward() {
    auto attributes = masked(fe::graph::SDPA_attributes().set_generate_stats(true));
    const auto [out, log_sum_exps] = graph_.sdpa(input(kQ), input(kK), input(kV), attributes);
    describe(out, kOut)->set_output(true);
    describe(log_sum_exps, kLogSumExps)->set_output(true);
  }

  void backward() {
    auto attributes = masked(fe::graph::SDPA_backward_attributes());
    attributes.set_max_total_seq_len_q(extents_.all_queries).set_max_total_seq_len_kv(extents_.all_keys);
    const auto gradients = graph_.sdpa_backward(input(kQ), input(kK), input(kV), input(kOut), input(kOutGradient),
                                                input(kLogSumExps), attributes);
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
        .set_dim({extents_.spans, heads.heads, extents_.longest, heads.size})
        .set_stride({extents_.longest * heads.stride, heads.size, heads.stride, 1})
        .set_ragged_offset(list(kOffsets + id, extents_.spans + 1, fe::DataType_t::INT64));
    if (id == kLogSumExps) node->set_data_type(fe::DataType_t::FLOAT);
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
        .set_seq_len_q(list(kQueries, extents_.spans, fe::DataType_t::INT32))
        .set_seq_len_kv(list(kKeys, extents_.spans, fe::DataType_t::INT32));
  }

  fe::graph::Graph& graph_;
  const std::vector<Operand>& operands_;
  const Extents& extents_;
};

// All the calls for one batch have the same extents, except for their number of spans.
Extents extents_of(const AttentionProblem& problem, bool is_backward) {
  // Only backward has a workspace that grows with the tokens.
  return {.longest = cudnn_bucket(std::ranges::max(problem.spans, {}, &AttentionSpan::keys).keys),
          .all_queries = is_backward ? cudnn_bucket(problem.q.tokens) : 0,
          .all_keys = is_backward ? cudnn_bucket(problem.k.tokens) : 0,
          .has_prefixes = has_earlier_keys(problem.spans)};
}

// Builds one call's lists of lengths and offsets. Offsets are relative to its first span.
std::vector<int64_t> layout_of(std::span<const AttentionSpan> spans, const std::vector<Operand>& operands) {
  const int64_t count = std::ssize(spans);
  std::vector<int64_t> words(start_of_offsets(count, operands.size()));
  std::vector<int32_t> lengths(4 * start_of_key_counts(count));
  for (int64_t index = 0; index < count; ++index) {
    const AttentionSpan& span = spans[index];
    lengths[index] = static_cast<int32_t>(span.queries);
    lengths[lengths.size() / 2 + index] = static_cast<int32_t>(span.keys);
    for (size_t id = 0; id < operands.size(); ++id) {
      const auto& [heads, by_keys] = operands[id];
      int64_t* offsets = &words[start_of_offsets(count, id)];
      offsets[index + 1] = offsets[index] + (by_keys ? span.keys : span.queries) * heads.stride;
    }
  }
  std::memcpy(words.data(), lengths.data(), lengths.size() * sizeof(int32_t));
  return words;
}

}  // namespace

struct CudnnAttention::Graph {
  Graph(const std::vector<Operand>& operands, const Extents& extents) {
    graph.set_io_data_type(operands[kQ].heads.dtype == DType::bf16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    GraphWriter writer(graph, operands, extents);
    if (operands.size() > kOutGradient) {
      writer.backward();
    } else {
      writer.forward();
    }
    const fe::error_t built = graph.build(handle(), {fe::HeurMode_t::A});
    if (built.code == fe::error_code_t::OK) {
      check(graph.get_workspace_size(workspace_bytes));
    } else {
      refusal = first_line(built.err_msg);
    }
  }

  static const Graph& cached_for(const std::vector<Operand>& operands, const Extents& extents) {
    std::vector<int64_t> key{extents.spans,    extents.longest,      extents.all_queries,
                             extents.all_keys, extents.has_prefixes, static_cast<int>(operands[kQ].heads.dtype)};
    for (const auto& [heads, by_keys] : operands) key.insert(key.end(), {heads.heads, heads.size, heads.stride});
    thread_local auto& built = *new std::map<std::vector<int64_t>, Graph>;
    return built.try_emplace(std::move(key), operands, extents).first->second;
  }

  fe::graph::Graph graph;
  int64_t workspace_bytes = 0;
  std::optional<std::string> refusal;
};

CudnnAttention::CudnnAttention(const AttentionProblem& problem, const std::optional<AttentionGradients>& gradients) {
  const Heads log_sum_exps{problem.log_sum_exps.data, DType::f32, problem.q.tokens,
                           problem.q.heads,           1,          problem.q.heads};
  std::vector<Operand> operands{
      {problem.q, false}, {problem.k, true}, {problem.v, true}, {problem.out, false}, {log_sum_exps, false}};
  if (gradients) {
    operands.insert(operands.end(),
                    {{gradients->out, false}, {gradients->q, false}, {gradients->k, true}, {gradients->v, true}});
  }
  Extents extents = extents_of(problem, gradients.has_value());
  int64_t lse_row = 0;
  for (std::span<const AttentionSpan> left = problem.spans; !left.empty(); left = left.subspan(extents.spans)) {
    const std::span<const AttentionSpan> spans = left.first(std::bit_floor(left.size()));
    extents.spans = std::ssize(spans);
    Call& call = calls_.emplace_back(&Graph::cached_for(operands, extents), extents.spans, std::ssize(layout_));
    std::ranges::copy(layout_of(spans, operands), std::back_inserter(layout_));
    for (size_t id = 0; id < operands.size(); ++id) {
      const auto& [heads, by_keys] = operands[id];
      const int64_t first_token = by_keys ? spans[0].key_begin : spans[0].query_begin;
      const int64_t row = id == kLogSumExps ? lse_row : first_token;
      auto* first = static_cast<char*>(heads.data);
      call.operands.push_back(first == nullptr ? nullptr : first + row * heads.stride * size_of(heads.dtype));
    }
    lse_row += round_up(spans.back().query_begin + spans.back().queries - spans[0].query_begin, kCudnnRowAlignment);
  }
}

std::optional<std::string> CudnnAttention::refusal() const {
  for (const Call& call : calls_) {
    if (call.graph->refusal) return call.graph->refusal;
  }
  return std::nullopt;
}

int64_t CudnnAttention::workspace_bytes() const {
  int64_t max_bytes = 0;
  for (const Call& call : calls_) max_bytes = std::max(max_bytes, call.graph->workspace_bytes);
  return max_bytes;
}

void CudnnAttention::run(int64_t* layout, void* workspace, cudaStream_t stream) const {
  check(cudnnSetStream(handle(), stream));
  for (const Call& call : calls_) {
    int64_t* lists = layout + call.layout_begin;
    std::unordered_map<int64_t, void*> pointers{{kQueries, lists}, {kKeys, lists + start_of_key_counts(call.spans)}};
    for (size_t id = 0; id < call.operands.size(); ++id) {
      pointers[id] = call.operands[id];
      pointers[kOffsets + id] = lists + start_of_offsets(call.spans, id);
    }
    check(call.graph->graph.execute(handle(), pointers, workspace));
  }
}

}  // namespace braid::kernels::cuda
