// A model that predicts one column of a table: a small network, with its pre- and post-processing.
//
// Weights alone are not enough. New rows must be encoded as the training rows were, and the output
// turned back into a class name or the target's units. So all of that is saved in one file.
#pragma once

#include <wick/wick.hpp>

namespace csv_mlp {

using namespace wick;

// float32 would round off a timestamp, so the target stays in float64 until it is standardized.
inline constexpr TensorOptions kDoubles{.dtype = DType::float64};

struct Model {
  std::string target;
  std::vector<std::string> classes;  // none in regression
  data::Encoder encoder;
  int64_t hidden;
  data::Standardizer output{zeros({1}, kDoubles), ones({1}, kDoubles)};  // of the target
  nn::Linear first{encoder.numbers(), hidden};
  // An embedding table. It starts near zero, so a category unseen in training has little effect.
  Tensor effects = (0.01 * randn({encoder.categories(), hidden})).requires_grad_();
  nn::Linear last{hidden, classifies() ? std::ssize(classes) : 1};

  bool classifies() const { return !classes.empty(); }

  Tensor operator()(const data::Encoded& x) {
    return last((first(x.numbers) + nn::embedding(x.categories, effects).sum(1)).relu());
  }

  Tensor loss(const Tensor& scores, const Tensor& y) const {
    return classifies() ? nn::cross_entropy(scores, y)
                        : nn::mse_loss(scores, output(y).to(DType::float32));
  }

  // The network's output for any number of rows, computed in batches to bound the memory.
  Tensor scores(const data::Encoded& x) {
    const NoGradGuard no_grad;
    std::vector<Tensor> parts;
    for (const Tensor& rows : arange(x.numbers.size(0)).split(1024)) {
      parts.push_back((*this)(x.rows(rows)));
    }
    Tensor all = cat(parts);
    if (all.isfinite().all().item<bool>()) return all;
    throw ValueError(
        "the model gives NaN or infinity. Either a row lies far outside the training "
        "data, or the training diverged and needs a smaller --lr.");
  }

  // Class indices [rows], or values [rows, 1].
  Tensor predict(const data::Encoded& x) {
    return classifies() ? scores(x).argmax(1) : output.invert(scores(x));
  }

  std::vector<Parameter> parameters() const {
    return {{first.weight, "net.0.weight"},
            {first.bias, "net.0.bias"},
            {effects, "effects"},
            {last.weight, "net.2.weight"},
            {last.bias, "net.2.bias"}};
  }

  // The result shares the model's tensors, so copying into them loads the model.
  StateDict state_dict() const {
    StateDict state{{"output.mean", output.mean}, {"output.scale", output.scale}};
    state.merge("inputs.", encoder.state_dict());
    for (const Parameter& parameter : parameters()) state.set(parameter.name, parameter);
    state.metadata["target"] = target;
    for (size_t i = 0; i < classes.size(); ++i)
      state.metadata["class." + std::to_string(i)] = classes[i];
    return state;
  }
};

inline Model load_model(const std::string& path) {
  StateDict saved = load_safetensors(path);
  if (!saved.metadata.contains("target")) throw FileError(path + ": csv_mlp did not save this.");
  const int64_t hidden = saved["net.0.bias"].numel();
  if (!saved.contains("effects")) {  // a file of Wick 0.1.0, whose features are all numbers
    saved.set("effects", zeros({1, hidden}));
    saved.merge("inputs.feature.", saved.under("feature."));
  }
  std::vector<std::string> classes;
  while (saved.metadata.contains("class." + std::to_string(classes.size()))) {
    classes.push_back(saved.metadata.at("class." + std::to_string(classes.size())));
  }
  data::Encoder encoder;
  encoder.load_state_dict(saved.under("inputs."));
  Model model{saved.metadata.at("target"), classes, encoder, hidden};
  const StateDict live = model.state_dict();
  saved.require_same_layout(live);
  for (const auto& [name, tensor] : live) tensor.detach().copy_(saved[name]);
  return model;
}

}  // namespace csv_mlp
