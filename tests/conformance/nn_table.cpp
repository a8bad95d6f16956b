// How each activation's, loss's and layer's arguments become a call to Wick.
#include "table.hpp"

namespace wick::conformance {

namespace {

nn::Reduction reduction(const Args& a) {
  const std::map<std::string, nn::Reduction> names = {{"none", nn::Reduction::none},
                                                      {"mean", nn::Reduction::mean},
                                                      {"sum", nn::Reduction::sum},
                                                      {"batchmean", nn::Reduction::batchmean}};
  return names.at(a.text("reduction"));
}

void add_losses(Table& table) {
  table["cross_entropy"] = [](Args& a) {
    return nn::cross_entropy(
        a["input"], a["target"],
        {a["weight"], a.integer("ignore_index"), reduction(a), a.number("label_smoothing")});
  };
  table["nll_loss"] = [](Args& a) {
    return nn::nll_loss(a["input"], a["target"],
                        {a["weight"], a.integer("ignore_index"), reduction(a)});
  };
  table["kl_div"] = [](Args& a) {
    return nn::kl_div(a["input"], a["target"], {reduction(a), a.flag("log_target")});
  };
  table["mse_loss"] = [](Args& a) { return nn::mse_loss(a["input"], a["target"], {reduction(a)}); };
  table["l1_loss"] = [](Args& a) { return nn::l1_loss(a["input"], a["target"], {reduction(a)}); };
  table["huber_loss"] = [](Args& a) {
    return nn::huber_loss(a["input"], a["target"], {reduction(a), a.number("delta")});
  };
  table["binary_cross_entropy"] = [](Args& a) {
    return nn::binary_cross_entropy(a["input"], a["target"], {a["weight"], reduction(a)});
  };
  table["binary_cross_entropy_with_logits"] = [](Args& a) {
    return nn::binary_cross_entropy_with_logits(a["input"], a["target"],
                                                {a["weight"], reduction(a), a["pos_weight"]});
  };
}

nn::Size2d size(const Args& a, const std::string& name) {
  return {a.integers(name).at(0), a.integers(name).at(1)};
}

void add_layers(Table& table) {
  table["conv2d"] = [](Args& a) {
    return nn::conv2d(
        a["input"], a["weight"], a["bias"],
        {size(a, "stride"), size(a, "padding"), size(a, "dilation"), a.integer("groups")});
  };
  table["max_pool2d"] = [](Args& a) {
    return nn::max_pool2d(a["input"], size(a, "kernel_size"),
                          {size(a, "stride"), size(a, "padding")});
  };
  table["avg_pool2d"] = [](Args& a) {
    return nn::avg_pool2d(a["input"], size(a, "kernel_size"),
                          {size(a, "stride"), size(a, "padding")});
  };
  table["adaptive_avg_pool2d"] = [](Args& a) {
    return nn::adaptive_avg_pool2d(a["input"], size(a, "output_size"));
  };
  table["scaled_dot_product_attention"] = [](Args& a) {
    return nn::scaled_dot_product_attention(
        a["query"], a["key"], a["value"],
        {a["attn_mask"], 0, a.flag("is_causal"), a.optional_number("scale")});
  };
  table["linear"] = [](Args& a) { return nn::linear(a["input"], a["weight"], a["bias"]); };
  table["embedding"] = [](Args& a) {
    return nn::embedding(a["input"], a["weight"], a.optional_integer("padding_idx"));
  };
  table["layer_norm"] = [](Args& a) {
    return nn::layer_norm(a["input"], a.integers("normalized_shape"), a["weight"], a["bias"],
                          a.number("eps"));
  };
  table["rms_norm"] = [](Args& a) {
    return nn::rms_norm(a["input"], a.integers("normalized_shape"), a["weight"], a.number("eps"));
  };
  table["batch_norm"] = [](Args& a) {
    Tensors results = {
        nn::batch_norm(a["input"], {a["running_mean"], a["running_var"], a["weight"], a["bias"],
                                    a.flag("training"), a.number("momentum"), a.number("eps")})};
    if (a.has("running_mean")) results.push_back(a["running_mean"]);
    if (a.has("running_var")) results.push_back(a["running_var"]);
    return results;
  };
}

void add_resizing(Table& table) {
  table["conv1d"] = [](Args& a) {
    return nn::conv1d(
        a["input"], a["weight"], a["bias"],
        {a.integer("stride"), a.integer("padding"), a.integer("dilation"), a.integer("groups")});
  };
  table["conv_transpose1d"] = [](Args& a) {
    return nn::conv_transpose1d(
        a["input"], a["weight"], a["bias"],
        {a.integer("stride"), a.integer("padding"), a.integer("output_padding"),
         a.integer("groups"), true, a.integer("dilation")});
  };
  table["conv_transpose2d"] = [](Args& a) {
    return nn::conv_transpose2d(a["input"], a["weight"], a["bias"],
                                {size(a, "stride"), size(a, "padding"), size(a, "output_padding"),
                                 a.integer("groups"), true, size(a, "dilation")});
  };
  table["max_pool1d"] = [](Args& a) {
    return nn::max_pool1d(a["input"], a.integer("kernel_size"),
                          {a.integer("stride"), a.integer("padding")});
  };
  table["avg_pool1d"] = [](Args& a) {
    return nn::avg_pool1d(a["input"], a.integer("kernel_size"),
                          {a.integer("stride"), a.integer("padding")});
  };
  table["pad"] = [](Args& a) {
    using enum nn::PadMode;
    const std::map<std::string, nn::PadMode> modes = {{"constant", constant},
                                                      {"reflect", reflect},
                                                      {"replicate", replicate},
                                                      {"circular", circular}};
    return nn::pad(a["input"], a.integers("pad"),
                   {modes.at(a.text("mode")), a.optional_number("value").value_or(0)});
  };
  table["interpolate"] = [](Args& a) {
    using enum nn::Interpolation;
    const Tensor x = a["input"];
    const auto mode = a.text("mode") == "nearest" ? nearest : bilinear;
    const auto align =
        a.has("align_corners") ? std::optional(a.flag("align_corners")) : std::nullopt;
    // `interpolate` takes three dimensions as one image, on purpose (docs/pytorch.md). There,
    // PyTorch's function corresponds to the module.
    if (x.dim() == 3)
      return nn::Upsample({.size = size(a, "size"), .mode = mode, .align_corners = align})(x);
    return nn::interpolate(x, size(a, "size"), {mode, align});
  };
  table["pixel_shuffle"] = [](Args& a) {
    return nn::pixel_shuffle(a["input"], a.integer("upscale_factor"));
  };
}

nn::RNNOptions rnn_options(const Args& a) {
  return {.num_layers = a.integer("num_layers"),
          .bias = a.flag("bias"),
          .batch_first = a.flag("batch_first"),
          .bidirectional = a.flag("bidirectional")};
}

// Making a layer draws random weights, which a benchmark should not time and `freeze` would refuse.
// So one layer of each kind is kept, and a case's tensors take the places of its own.
Tensor encoder_layer(Args& a) {
  const auto activation = [](const Tensor& x) { return nn::gelu(x); };
  nn::TransformerOptions options{.dim_feedforward = a.integer("dim_feedforward"),
                                 .dropout = 0,
                                 .layer_norm_eps = a.number("layer_norm_eps"),
                                 .batch_first = a.flag("batch_first"),
                                 .norm_first = a.flag("norm_first")};
  if (a.text("activation") == "gelu") options.activation = activation;
  const std::tuple kind{a.integer("d_model"),   a.integer("nhead"),  a.text("activation"),
                        options.layer_norm_eps, options.batch_first, options.norm_first};
  static std::map<std::decay_t<decltype(kind)>, nn::TransformerEncoderLayer> layers;
  auto& layer =
      layers.try_emplace(kind, a.integer("d_model"), a.integer("nhead"), options).first->second;

  const std::array places = {&layer.self_attn.in_proj_weight,
                             &layer.self_attn.in_proj_bias,
                             &layer.self_attn.out_proj.weight,
                             &layer.self_attn.out_proj.bias,
                             &layer.linear1.weight,
                             &layer.linear1.bias,
                             &layer.linear2.weight,
                             &layer.linear2.bias,
                             &layer.norm1.weight,
                             &layer.norm1.bias,
                             &layer.norm2.weight,
                             &layer.norm2.bias};
  const Tensors weights = a.tensors("params");
  for (size_t i = 0; i < places.size(); ++i) *places[i] = weights.at(i);
  Tensor y = layer(a["src"], {a["src_key_padding_mask"], a["src_mask"]});
  for (Tensor* place : places) *place = Tensor();
  return y;
}

void add_sequences(Table& table) {
  table["lstm"] = [](Args& a) {
    const Tensors hx = a.has("hx") ? a.tensors("hx") : Tensors(2);
    const auto [output, state] =
        nn::lstm(a["input"], {hx.at(0), hx.at(1)}, a.tensors("params"), rnn_options(a));
    return Tensors{output, state.h, state.c};
  };
  table["gru"] = [](Args& a) {
    const auto [output, state] = nn::gru(a["input"], a["hx"], a.tensors("params"), rnn_options(a));
    return Tensors{output, state};
  };
  table["transformer_encoder_layer"] = encoder_layer;
}

}  // namespace

Table nn_table() {
  Table table;
  add_losses(table);
  add_layers(table);
  add_resizing(table);
  add_sequences(table);
  table["group_norm"] = [](Args& a) {
    return nn::group_norm(a["input"], a.integer("num_groups"), a["weight"], a["bias"],
                          a.number("eps"));
  };
  table["normalize"] = [](Args& a) {
    return nn::normalize(a["input"], a.integer("dim"), a.number("eps"));
  };
  table["cosine_similarity"] = [](Args& a) {
    return nn::cosine_similarity(a["x1"], a["x2"], a.integer("dim"), a.number("eps"));
  };
  table["elu"] = [](Args& a) { return nn::elu(a["input"], a.number("alpha")); };
  table["logsigmoid"] = [](Args& a) { return nn::logsigmoid(a["input"]); };
  table["glu"] = [](Args& a) { return nn::glu(a["input"], a.integer("dim")); };
  table["relu"] = [](Args& a) { return nn::relu(a["input"]); };
  table["silu"] = [](Args& a) { return nn::silu(a["input"]); };
  table["leaky_relu"] = [](Args& a) {
    return nn::leaky_relu(a["input"], a.number("negative_slope"));
  };
  table["gelu"] = [](Args& a) {
    return nn::gelu(a["input"], a.text("approximate") == "tanh" ? nn::Approximate::tanh
                                                                : nn::Approximate::none);
  };
  table["softplus"] = [](Args& a) {
    return nn::softplus(a["input"], a.number("beta"), a.number("threshold"));
  };
  table["softmax"] = [](Args& a) { return nn::softmax(a["input"], a.integer("dim")); };
  table["log_softmax"] = [](Args& a) { return nn::log_softmax(a["input"], a.integer("dim")); };
  table["one_hot"] = [](Args& a) { return nn::one_hot(a["tensor"], a.integer("num_classes")); };
  return table;
}

}  // namespace wick::conformance
