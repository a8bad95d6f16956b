// Scaled dot-product attention: two matmuls with a softmax between them.
//
// Each position of a sequence has a query, a key and a value, which are rows of q, k and v. A
// query's dot product with a key scores how well the two match. The query's result is the mean of
// the values, weighted by the softmax of its scores. With ' for the transpose:
//
//   scores  = scale q k' + mask     [queries, keys]    scale is 1 / sqrt(features) by default
//   weights = softmax(scores)       [queries, keys]    each row sums to 1
//   y       = weights v             [queries, value features]
//
// The mask is 0 where a query may attend to a key, and -inf where it may not, which gives a weight
// of e^-inf = 0. A *causal* mask hides every later position, so that a language model cannot see
// the token that it must predict. Multi-head attention runs several attentions on different
// projections of the input. That needs no more code here, since heads are one more batch dimension.
//
// `plain_attention` is these three lines in ordinary ops, plus the handling of masks and NaN.
// Autograd supplies its derivatives. The price is that the weights are saved for the backward pass,
// so memory grows with queries * keys. It is the definition of a fused op (ops/fused.hpp), whose
// kernel never stores the weights, as in FlashAttention.
//
// Read next: cpu/kernels/attention/attention.cpp, for that kernel.
#include "attention.hpp"

#include <algorithm>
#include <cmath>
#include <wick/attention.hpp>
#include <wick/init.hpp>

#include "fused_layer.hpp"
#include "matmul.hpp"
#include "reduce.hpp"

namespace wick::nn {

namespace {

// An integer mask is refused. Treated as floats, a tokenizer's ones and zeros would be added to the
// scores, and would hide nothing.
void require_bool(const Tensor& mask, bool allowed_is) {
  if (mask.dtype() == DType::bool_) return;
  fail<DTypeError>(
      "a mask of {} has no one meaning. Give a bool mask, in which true means that a key {}. For a "
      "tokenizer's attention_mask, where 1 marks a real token, that is `mask {} 0`.",
      mask.dtype(), allowed_is ? "may be seen" : "is hidden", allowed_is ? "!=" : "==");
}

// Converts a mask to numbers to add to the scores: 0 for an allowed key, and -inf for a hidden one.
// `allowed_is` is the bool that means "allowed".
Tensor as_addend(const Tensor& mask, bool allowed_is) {
  if (is_floating(mask.dtype())) return mask;
  require_bool(mask, allowed_is);
  return where(mask == allowed_is, 0.0, -INFINITY);
}

Tensor plus(const Tensor& maybe, const Tensor& x) { return maybe.defined() ? maybe + x : x; }

// q k' + mask. A score is -inf wherever the mask is -inf, even if that key holds NaN or infinity.
Tensor masked_scores(const Tensor& q, const Tensor& k, const Tensor& mask) {
  if (!mask.defined() || promote_types(q.dtype(), mask.dtype()) == q.dtype()) {
    return general_matmul(q, k, {.b = true}, mask, Addend::mask);
  }
  // The mask is of a wider dtype than q. Rounded to bfloat16, float32's lowest value becomes
  // -inf, and a row of -inf has a softmax of NaN. So the addition is done in the mask's dtype.
  return where(mask == -INFINITY, mask, general_matmul(q, k, {.b = true}) + mask);
}

// x with 0 in place of each NaN and infinity. Gradients pass through unchanged.
Tensor finite_part(const Tensor& x) {
  const Op op("finite_part", x);
  const Tensor y = evaluate([](auto a) { return where(a - a == 0, a, 0); }, x.dtype(), x);
  return op.record(y, wrt(x, kUnchanged));
}

// Returns [..., queries, 1]: NaN for each query that is not finite, or that attends to a key or a
// value that is not finite, and 0 for the other queries. `mask` is [..., queries, keys].
Tensor nan_for_bad_queries(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask) {
  const NoGradGuard no_grad;
  const AutocastGuard as_given(false);
  // A row times a column of zeros is 0, unless the row holds NaN or an infinity: then it is NaN.
  const auto nan_or_zero = [](const Tensor& x) {
    return general_matmul(x, zeros({x.size(-1), 1}, options_of(x)), {});
  };
  const Tensor is_bad = (nan_or_zero(k) + nan_or_zero(v)).isnan().to(DType::float32);
  const Tensor is_seen = (mask != -INFINITY).to(DType::float32);
  const Tensor bad_keys_seen = general_matmul(is_seen, is_bad, {});
  return where(bad_keys_seen > 0, NAN, nan_or_zero(q));
}

Dims shape_of_scores(const Tensor& q, const Tensor& k) {
  const Dims batch = broadcast_shapes(q.shape().first(q.dim() - 2), k.shape().first(k.dim() - 2));
  return concatenated(batch, {q.size(-2), k.size(-2)});
}

}  // namespace

Tensor plain_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                       const AttentionOptions& options, double scale,
                       const std::function<Tensor(const Tensor&)>& drop) {
  // 16-bit scores could overflow, so the inputs are widened, unless autocast picks the dtype.
  const auto prepared = [](const Tensor& x) { return detail::modes.autocast ? x : widened(x); };
  Tensor q = autocast(prepared(query) * scale);
  Tensor k = autocast(prepared(key));
  Tensor v = autocast(prepared(value));

  Tensor mask;
  if (options.is_causal) mask = full({q.size(-2), k.size(-2)}, -INFINITY, options_of(q)).triu(1);

  // Padding may hold anything, and a weight of 0 times NaN is NaN. So a key that is hidden from
  // every query is set to 0, and so is its value.
  const auto hide_padding = [&](const Tensor& is_hidden) {
    const Tensor is_padding = is_hidden.all(-2).unsqueeze(-1);
    k = where(is_padding, 0, k);
    v = where(is_padding, 0, v);
  };

  Tensor is_all_masked;
  if (const Tensor& given = options.attn_mask; given.defined()) {
    const Tensor addend = as_addend(given, true);
    mask = plus(mask, given.dtype() == DType::bool_ ? addend.to(q.dtype()) : addend);
    while (mask.dim() < 2) mask = mask.unsqueeze(0);
    const Tensor is_hidden = mask == -INFINITY;
    hide_padding(is_hidden);

    // A fully masked row has a softmax of 0 / 0 = NaN. So such a row is unmasked here, and its
    // result is set to 0 at the end.
    is_all_masked = is_hidden.all(-1, true);
    mask = where(is_all_masked, 0, mask);
  } else if (options.is_causal && k.size(-2) > q.size(-2)) {
    hide_padding(mask == -INFINITY);  // the keys past the last query
  }

  // A key that only some queries attend to cannot be zeroed like padding. Yet a NaN in that key or
  // its value would reach the other queries too, as 0 * NaN in y = weights v and dq = d(scores) k.
  // So attention is computed with non-finite elements replaced by 0, and NaN is then added to the
  // rows of the queries that attend to them. Checking for NaN on the host instead would make every
  // call wait for the device.
  Tensor nan_rows;
  if (mask.defined() && mask.size(-2) > 1) {
    Dims every_key = mask.shape();
    every_key[mask.dim() - 1] = k.size(-2);
    nan_rows = nan_for_bad_queries(q, k, v, mask.expand(every_key));
    v = finite_part(v);
    if (is_grad_enabled()) {  // only the backward pass needs this: see masked_scores
      q = finite_part(q);
      k = finite_part(k);
    }
  }

  // Attention itself: y = softmax(q k' + mask) v. The scale is already in q.
  Tensor weights = masked_scores(q, k, mask).softmax(-1);
  weights = drop ? drop(weights) : dropout(weights, options.dropout_p);
  const Tensor y = plus(nan_rows, general_matmul(weights.to(q.dtype()), v, {}));
  return is_all_masked.defined() ? where(is_all_masked, 0, y) : y;
}

namespace {

// Whether to use the fused kernel. It does not support dropout, empty tensors, or a mask that needs
// a gradient or has a wider dtype than the scores.
bool suits_kernel(const Tensor& q, const Tensor& k, const Tensor& v,
                  const AttentionOptions& options) {
  const DType dtype = compute_type(q.dtype());
  const auto suits = [&](const Tensor& x) {
    return is_floating(x.dtype()) && compute_type(x.dtype()) == dtype && x.numel() > 0 &&
           x.size(-1) <= kMaxHeadFeatures;
  };
  const Tensor& mask = options.attn_mask;
  const bool mask_suits = !mask.defined() || mask.dtype() == DType::bool_ ||
                          (is_floating(mask.dtype()) && !detail::is_tracked(mask) &&
                           promote_types(dtype, mask.dtype()) == dtype);
  // The kernel gives each SIMD lane one query. A few queries against many keys, as in generating
  // text, would leave most lanes idle. With no mask to apply, plain matmuls are then faster.
  const bool idles = q.size(-2) <= 4 && k.size(-2) > 64 && !mask.defined() && !options.is_causal;
  return suits(q) && suits(k) && suits(v) && mask_suits && options.dropout_p == 0 && !idles &&
         has_kernel(Opcode::attention, q);
}

// A new tensor like x, with `features` columns, whose dimensions have the same order in memory as
// those of x. Heads are usually a transposed view of one projection, [batch, length, heads,
// features]. If a result or a gradient has that layout too, merging its heads needs no copy.
Tensor rows_ordered_like(const Tensor& x, int64_t features) {
  Dims order = x.all_dims();
  const Dims& strides = x.strides();
  if (std::ranges::min(strides) > 0) {
    std::sort(order.begin(), order.end() - 1, [&](int64_t a, int64_t b) {
      return strides[a] != strides[b] ? strides[a] > strides[b] : a < b;
    });
  }
  Layout layout{x.shape(), strides};
  layout.shape[x.dim() - 1] = features;
  int64_t stride = 1;
  for (int64_t i = x.dim() - 1; i >= 0; --i) {
    layout.strides[order[i]] = stride;
    stride *= layout.shape[order[i]];
  }
  return make_tensor(view_of(make_tensor(layout.shape, x.dtype(), x.device())).with(layout));
}

// The scalar operands of both the forward and the backward instruction.
struct KernelSettings {
  Scalar scale;
  Scalar is_causal;
  Scalar confines_nan;
};

// `mask` as the instructions take it: broadcast to the shape of the scores. It may be undefined.
Tensor mask_of_scores(const Tensor& mask, const Tensor& q, const Tensor& k) {
  return mask.defined() ? mask.detach().expand(shape_of_scores(q, k)) : mask;
}

// Attention by the fused kernel. q, k and v have the same batch dimensions, and are float32 or
// float64. The kernel saves two numbers for each query: the maximum of its scores, and the sum of
// e^(score - maximum). From those, the backward kernel recomputes the weights.
Tensor attention_by_kernel(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                           double scale, bool is_causal) {
  const Op op("scaled_dot_product_attention", q, k, v, mask);
  require_one_device(q, k, v, mask.defined() ? mask : q);
  // As in the definition, NaN must be confined only if the mask can differ between queries.
  const bool mask_has_rows = mask.defined() && mask.dim() > 1 && mask.size(-2) > 1;
  const KernelSettings settings{scale, is_causal, mask_has_rows || (is_causal && q.size(-2) > 1)};

  const bool tf32 = detail::modes.tf32;
  const Tensor y = rows_ordered_like(q, v.size(-1));
  const Tensor row_max = rows_ordered_like(q, 1);
  const Tensor row_sum = rows_ordered_like(q, 1);
  emit_fused(Opcode::attention, {view_of(y), view_of(row_max), view_of(row_sum)},
             {view_of(q), view_of(k), view_of(v), settings.scale, settings.is_causal,
              settings.confines_nan},
             mask_of_scores(mask, q, k));

  const auto backward = [=](const BackwardContext& context, const Tensor& q, const Tensor& k,
                            const Tensor& v, const Tensor& mask, const Tensor& y,
                            const Tensor& row_max, const Tensor& row_sum) {
    if (is_grad_enabled()) {
      return recorded_gradients(context, {q, k, v}, [&](const std::vector<Tensor>& x) {
        return plain_attention(x[0], x[1], x[2], {.attn_mask = mask, .is_causal = is_causal},
                               scale);
      });
    }
    const detail::Override<bool> forward_tf32(detail::modes.tf32, tf32);
    const Tensor dy = context.grad_output();
    const Tensor dq = rows_ordered_like(q, q.size(-1));
    const Tensor dk = rows_ordered_like(k, k.size(-1));
    const Tensor dv = rows_ordered_like(v, v.size(-1));
    emit_fused(Opcode::attention_backward, {view_of(dq), view_of(dk), view_of(dv)},
               {view_of(q), view_of(k), view_of(v), view_of(y), view_of(row_max), view_of(row_sum),
                view_of(dy), settings.scale, settings.is_causal, settings.confines_nan},
               mask_of_scores(mask, q, k));
    return std::vector{dq, dk, dv};
  };
  return op.record(y, wrt_all({q, k, v}, backward, q, k, v, mask, saved_result, row_max, row_sum));
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const Op op("scaled_dot_product_attention", query, key, value, options.attn_mask);
  require_floating(query);
  if (query.dim() < 2 || key.dim() < 2 || value.dim() < 2 || query.size(-1) != key.size(-1) ||
      key.size(-2) != value.size(-2)) {
    fail<ShapeError>(
        "the query {}, key {} and value {} do not fit [..., queries, n], [..., keys, n] and [..., "
        "keys, m].",
        query.shape(), key.shape(), value.shape());
  }
  const Dims scores = shape_of_scores(query, key);
  const Tensor& mask = options.attn_mask;
  if (mask.defined() && !is_floating(mask.dtype())) require_bool(mask, true);
  if (mask.defined() && !broadcasts_to(mask.shape(), scores)) {
    fail<ShapeError>("the mask {} does not broadcast to the scores {}.", mask.shape(), scores);
  }

  // A score is a sum of n products, one for each feature. If q and k have unit variance, a score
  // has variance n, so the softmax would start out saturated, with gradients near 0. Scaling by
  // 1 / sqrt(n) brings the variance back to 1.
  const double scale = options.scale.value_or(
      1 / std::sqrt(static_cast<double>(std::max<int64_t>(query.size(-1), 1))));
  const bool in_chunks = options.dropout_p > 0 && options.dropout_p <= 1 &&
                         scores.product() > kScoresInAChunk && !detail::is_tracked(mask);
  if (!in_chunks && !suits_kernel(query, key, value, options)) {
    const Tensor y = plain_attention(query, key, value, options, scale);
    return op.result(y.to(query.dtype()));
  }

  const Dims batch =
      broadcast_shapes(scores.first(scores.size() - 2), value.shape().first(value.dim() - 2));
  const auto prepared = [&](const Tensor& x) {
    const Dims shape = concatenated(batch, x.shape().last(2));
    return shape == x.shape() ? widened(x) : widened(x).expand(shape);
  };
  if (in_chunks) {
    const Tensor y =
        attention_in_chunks(prepared(query), prepared(key), prepared(value), options, scale);
    return op.result(y.to(query.dtype()));
  }
  // If the caller accepts 16-bit precision, a GPU's TF32 is precise enough too.
  const bool is_narrow = detail::modes.autocast || size_of(query.dtype()) == 2;
  const detail::Override<bool> tf32(detail::modes.tf32, detail::modes.tf32 || is_narrow);
  const Tensor y = attention_by_kernel(prepared(query), prepared(key), prepared(value), mask, scale,
                                       options.is_causal);
  return op.result(y.to(query.dtype()));
}

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads,
                                       MultiheadAttentionOptions options)
    : in_proj_weight(add_parameter("in_proj_weight",
                                   init::xavier_uniform_(empty({3 * embed_dim, embed_dim})))),
      in_proj_bias(add_parameter("in_proj_bias", options.bias ? zeros({3 * embed_dim}) : Tensor())),
      out_proj(add("out_proj", Linear(embed_dim, embed_dim, {.bias = options.bias}))),
      heads_(num_heads),
      options_(options) {
  if (num_heads < 1 || embed_dim % num_heads != 0) {
    fail<ValueError>("MultiheadAttention: {} features do not divide into {} heads.", embed_dim,
                     num_heads);
  }
  if (options.bias) init::zeros_(out_proj.bias);
}

std::string MultiheadAttention::extra_repr() const {
  return fmt::format("embed_dim={}, num_heads={}", in_proj_weight.size(1), heads_);
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const MultiheadMasks& masks) {
  const Call call(*this);
  return attend(query, key, value, masks);
}

Tensor MultiheadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const MultiheadMasks& masks) {
  const bool has_batch = query.dim() == 3;
  const auto batch_first = [&](const Tensor& x) {
    return !has_batch ? x.unsqueeze(0) : options_.batch_first ? x : x.transpose(0, 1);
  };
  if ((query.dim() != 2 && !has_batch) || key.dim() != query.dim() ||
      value.shape() != key.shape() || batch_first(key).size(0) != batch_first(query).size(0)) {
    fail<ShapeError>("the query {}, key {} and value {} are not sequences of one batch.",
                     query.shape(), key.shape(), value.shape());
  }

  // Projects x with the query, key or value third of the weights, and splits the result into heads:
  // [batch, heads, length, features per head].
  const int64_t features = in_proj_weight.size(1);
  const auto project = [&](const Tensor& x, int64_t third) {
    const auto part = [&](const Tensor& all) {
      return all.defined() ? all.narrow(0, third * features, features) : all;
    };
    const Tensor y = batch_first(linear(x, part(in_proj_weight), part(in_proj_bias)));
    return y.view({y.size(0), y.size(1), heads_, features / heads_}).transpose(1, 2);
  };
  const Tensor q = project(query, 0);
  const Tensor k = project(key, 1);
  const Tensor v = project(value, 2);

  const int64_t batch = q.size(0);
  const int64_t queries = q.size(2);
  const int64_t keys = k.size(2);
  Tensor mask;
  if (const Tensor& given = masks.attn_mask; given.defined()) {
    if (given.shape() != Dims{queries, keys} &&
        given.shape() != Dims{batch * heads_, queries, keys}) {
      fail<ShapeError>("attn_mask is {}, but should be {} or {}.", given.shape(),
                       Dims{queries, keys}, Dims{batch * heads_, queries, keys});
    }
    mask =
        as_addend(given.dim() == 2 ? given : given.reshape({batch, heads_, queries, keys}), false);
  }
  if (const Tensor& given = masks.key_padding_mask; given.defined()) {
    const Dims expected = has_batch ? Dims{batch, keys} : Dims{keys};
    if (given.shape() != expected)
      fail<ShapeError>("key_padding_mask is {}, but should be {}.", given.shape(), expected);
    mask = plus(mask, as_addend(given.reshape({batch, 1, 1, keys}), false));
  }

  const Tensor heads =
      scaled_dot_product_attention(q, k, v,
                                   {.attn_mask = mask,
                                    .dropout_p = is_training() ? options_.dropout : 0,
                                    .is_causal = masks.is_causal});
  const Tensor y = heads.transpose(1, 2).flatten(2);
  return out_proj(has_batch ? batch_first(y) : y.squeeze(0));  // batch_first is its own inverse
}

}  // namespace wick::nn
