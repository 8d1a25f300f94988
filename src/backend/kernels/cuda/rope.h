#pragma once

#include <bit>

#include "backend/kernels/cuda/norm.h"

// RoPE. A team of lanes handles one head, and each lane takes a pack from both of its halves.
namespace braid::kernels::cuda {

template <int N>
struct Halves {
  Floats<N> first;
  Floats<N> second;

  template <typename T>
  __device__ static Halves at(const T* from, int64_t half) {
    return {load<N>(from), load<N>(from + half)};
  }

  template <typename T>
  __device__ void store_at(T* to, int64_t half) const {
    store<N>(to, [&](int i) { return first[i]; });
    store<N>(to + half, [&](int i) { return second[i]; });
  }

  // `direction` is 1, or -1 to rotate back.
  __device__ Halves rotated_by(const Halves& cos_sin, float direction) const {
    Halves out{};
    each<N>([&](int i) {
      const VecPair pair = rotated({first[i], second[i]}, cos_sin.first[i], cos_sin.second[i] * direction);
      out.first[i] = pair.first;
      out.second[i] = pair.second;
    });
    return out;
  }
};

// The head that a lane works on. A lane past the last head has no columns, but still joins its warp's reductions.
template <int N>
struct HeadLane {
  __device__ HeadLane(const Heads& x, const Matrix& cos_sin, int64_t index, int team_size)
      : token(index / x.heads),
        head(index % x.heads),
        half(token < x.tokens ? cos_sin.columns / 2 : 0),
        lanes(team_size) {}

  template <typename Body>
  __device__ void for_columns(const Body& body) const {
    for (int64_t column = int64_t{threadIdx.x % lanes} * N; column < half; column += int64_t{lanes} * N) body(column);
  }

  template <typename T>
  __device__ Halves<N> of(const Heads& x, int64_t column) const {
    return Halves<N>::at(x.at<T>(token, head) + column, half);
  }

  template <typename T>
  __device__ Halves<N> weights(const NormWeight& weight, int64_t column) const {
    return {load_weights<T, N>(weight, column), load_weights<T, N>(weight, half + column)};
  }

  int64_t token;
  int64_t head;
  int64_t half;
  int lanes;
};

template <typename T, int N>
__global__ void rope_kernel(Heads x, HeadNorms norms, Matrix cos_sin, Heads out, int lanes) {
  const HeadLane<N> lane(x, cos_sin, thread_in_grid() / lanes, lanes);
  const NormWeight weight = norms.of(lane.head);
  float scale = 1;
  if (weight.values) {
    float squares = 0;
    lane.for_columns([&](int64_t column) {
      const Halves<N> values = lane.template of<T>(x, column);
      each<N>([&](int i) { squares += values.first[i] * values.first[i] + values.second[i] * values.second[i]; });
    });
    scale = NormSums{team_reduce(lanes, squares, Sum())}.scale(x.size, weight.epsilon);
  }
  lane.for_columns([&](int64_t column) {
    Halves<N> values = lane.template of<T>(x, column);
    if (weight.values) {
      const auto weights = lane.template weights<T>(weight, column);
      each<N>([&](int i) {
        values.first[i] = normalised(values.first[i], scale, weights.first[i]);
        values.second[i] = normalised(values.second[i], scale, weights.second[i]);
      });
    }
    values.rotated_by(Halves<N>::at(cos_sin.row(lane.token) + column, lane.half), 1)
        .store_at(out.at<T>(lane.token, lane.head) + column, lane.half);
  });
}

template <typename T, int N>
__device__ void rope_head_backward(const HeadLane<N>& lane, const Heads& gradient, const Heads& x,
                                   const NormWeight& weight, const Matrix& cos_sin, float* partial) {
  const auto unrotated = [&](int64_t column) {
    return lane.template of<T>(gradient, column)
        .rotated_by(Halves<N>::at(cos_sin.row(lane.token) + column, lane.half), -1);
  };
  const auto write = [&](const Halves<N>& values, int64_t column) {
    values.store_at(gradient.at<T>(lane.token, lane.head) + column, lane.half);
  };
  if (!weight.values) return lane.for_columns([&](int64_t column) { write(unrotated(column), column); });

  const auto for_operands = [&](const auto& body) {
    lane.for_columns([&](int64_t column) {
      body(column, unrotated(column), lane.template of<T>(x, column), lane.template weights<T>(weight, column));
    });
  };
  NormSums sums;
  for_operands([&](int64_t, const Halves<N>& incoming, const Halves<N>& values, const Halves<N>& weights) {
    each<N>([&](int i) {
      sums.add(incoming.first[i], values.first[i], weights.first[i]);
      sums.add(incoming.second[i], values.second[i], weights.second[i]);
    });
  });
  sums = {team_reduce(lane.lanes, sums.squares, Sum()), team_reduce(lane.lanes, sums.dot_with_x, Sum())};
  const float scale = sums.scale(x.size, weight.epsilon);
  const float correction = sums.correction(x.size, scale);
  for_operands([&](int64_t column, const Halves<N>& incoming, const Halves<N>& values, const Halves<N>& weights) {
    if (partial != nullptr) {
      add_weight_gradient(partial + column, incoming.first, values.first, scale);
      add_weight_gradient(partial + lane.half + column, incoming.second, values.second, scale);
    }
    Halves<N> own{};
    each<N>([&](int i) {
      own.first[i] = norm_gradient(incoming.first[i], values.first[i], scale, weights.first[i], correction);
      own.second[i] = norm_gradient(incoming.second[i], values.second[i], scale, weights.second[i], correction);
    });
    write(own, column);
  });
}

// With `partials` there is one team for each of its rows. Otherwise there is one for each head.
template <typename T, int N>
__global__ void rope_backward_kernel(Heads gradient, Heads x, HeadNorms norms, Matrix cos_sin, Matrix partials,
                                     int lanes, int64_t teams) {
  const int64_t heads = gradient.tokens * gradient.heads;
  const int64_t team = thread_in_grid() / lanes;
  float* partial = partials && team < teams ? partials.row(team) : nullptr;
  for (int64_t done = 0; done < heads; done += teams) {
    const HeadLane<N> lane(gradient, cos_sin, team < teams ? done + team : heads, lanes);
    rope_head_backward<T>(lane, gradient, x, norms.of(lane.head), cos_sin, norms.partial_of(lane.head, partial));
  }
}

constexpr int kRopeThreads = 128;

inline int lanes_for(int64_t packs) {
  return static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(packs), kWarp));
}

// Returns the part of each head that is rotated, only for checking its alignment.
inline Heads rotated_part(Heads x, const Matrix& cos_sin) {
  x.size = cos_sin.columns;
  return x;
}

inline void rope(Heads x, HeadNorms norms, Matrix cos_sin, Heads out) {
  const Heads part = rotated_part(x, cos_sin);
  with_packs(x.dtype, std::tie(x, part, norms.of_queries.values, norms.of_keys.values, cos_sin, out),
             [&]<typename T, int N>() {
               const int lanes = lanes_for(part.size / 2 / N);
               launch(rope_kernel<T, N>, ceil_div(x.tokens * x.heads * lanes, kRopeThreads), kRopeThreads, x, norms,
                      cos_sin, out, lanes);
             });
}

inline void rope_backward(Heads gradient, Heads x, HeadNorms norms, Matrix cos_sin, Matrix partials) {
  const Heads part = rotated_part(gradient, cos_sin);
  with_packs(gradient.dtype,
             std::tie(gradient, part, x, norms.of_queries.values, norms.of_keys.values, cos_sin, partials),
             [&]<typename T, int N>() {
               const int lanes = lanes_for(part.size / 2 / N);
               const int64_t teams = partials ? partials.rows : gradient.tokens * gradient.heads;
               launch(rope_backward_kernel<T, N>, ceil_div(teams * lanes, kRopeThreads), kRopeThreads, gradient, x,
                      norms, cos_sin, partials, lanes, teams);
             });
}

}  // namespace braid::kernels::cuda
