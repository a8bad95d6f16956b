// A model of one column of a table: a small network, and all that it takes to use it on new rows.
//
// Weights alone are not enough. New rows must be given in the same order of columns and scaled as
// the training rows were, and the answer turned back into a class's name or the target's units. So
// the scaling is saved beside the weights, and the names go in the same file as its metadata.
#pragma once

#include <wick/wick.hpp>

namespace csv_mlp {

using namespace wick;

// float32 would blur a timestamp, so numbers are doubles until they have been scaled.
inline constexpr TensorOptions kDoubles{.dtype = DType::float64};

struct Model {
  Model(std::string its_target, std::vector<std::string> its_features,
        std::vector<std::string> its_classes, int64_t hidden)
      : target(std::move(its_target)),
        features(std::move(its_features)),
        classes(std::move(its_classes)),
        net{nn::Linear(std::ssize(features), hidden), nn::ReLU(),
            nn::Linear(hidden, classifies() ? std::ssize(classes) : 1)},
        inputs{zeros({std::ssize(features)}, kDoubles), ones({std::ssize(features)}, kDoubles)},
        output{zeros({1}, kDoubles), ones({1}, kDoubles)} {}

  bool classifies() const { return !classes.empty(); }

  // Class numbers [rows], or values [rows, 1].
  Tensor predict(const Tensor& x) {
    const NoGradGuard no_grad;
    const Tensor y = net(inputs(x).to(DType::float32));
    if (!y.isfinite().all().item<bool>()) {
      throw ValueError(
          "the model gives NaN or infinity. Either a row lies far outside the training "
          "data, or the training diverged and needs a smaller --lr.");
    }
    return classifies() ? y.argmax(1) : output.invert(y);
  }

  // These are the live tensors, so copying into them loads the model.
  StateDict state_dict() const {
    StateDict state{{"inputs.mean", inputs.mean},
                    {"inputs.scale", inputs.scale},
                    {"output.mean", output.mean},
                    {"output.scale", output.scale}};
    state.merge("net.", net.state_dict());
    state.metadata["target"] = target;
    for (size_t i = 0; i < features.size(); ++i)
      state.metadata["feature." + std::to_string(i)] = features[i];
    for (size_t i = 0; i < classes.size(); ++i)
      state.metadata["class." + std::to_string(i)] = classes[i];
    return state;
  }

  std::string target;
  std::vector<std::string> features;
  std::vector<std::string> classes;  // none in regression
  nn::Sequential net;
  data::Standardizer inputs;
  data::Standardizer output;  // of the target, in regression
};

inline Model load_model(const std::string& path) {
  const StateDict saved = load_safetensors(path);
  const auto list = [&](const std::string& prefix) {
    std::vector<std::string> items;
    while (saved.metadata.contains(prefix + std::to_string(items.size()))) {
      items.push_back(saved.metadata.at(prefix + std::to_string(items.size())));
    }
    return items;
  };
  if (!saved.metadata.contains("target")) throw FileError(path + ": csv_mlp did not save this.");

  Model model(saved.metadata.at("target"), list("feature."), list("class."),
              saved["net.0.bias"].numel());
  const StateDict live = model.state_dict();
  saved.require_same_layout(live);
  for (const auto& [name, tensor] : live) tensor.copy_(saved[name]);
  return model;
}

}  // namespace csv_mlp
