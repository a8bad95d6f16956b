// The two ways to compute attention without its fused kernel.
#pragma once

#include <wick/attention.hpp>

namespace wick::nn {

// The definition. `drop`, if given, is applied to the weights in place of ordinary dropout.
Tensor plain_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                       const AttentionOptions& options, double scale,
                       const std::function<Tensor(const Tensor&)>& drop = {});

// Attention with dropout, holding about kScoresInAChunk scores at a time. q, k and v have the same
// batch dimensions, and the mask gets no gradient.
inline constexpr int64_t kScoresInAChunk = 1 << 21;
Tensor attention_in_chunks(const Tensor& q, const Tensor& k, const Tensor& v,
                           const AttentionOptions& options, double scale);

}  // namespace wick::nn
