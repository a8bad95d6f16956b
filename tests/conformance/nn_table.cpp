// How each activation's, loss's and layer's arguments become a call to Wick.
#include "table.hpp"

namespace wick::conformance {

namespace {

nn::Reduction reduction(const Args& a) {
  const std::map<std::string, nn::Reduction> names = {
      {"none", nn::Reduction::none}, {"mean", nn::Reduction::mean}, {"sum", nn::Reduction::sum}};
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

}  // namespace

Table nn_table() {
  Table table;
  add_losses(table);
  add_layers(table);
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
