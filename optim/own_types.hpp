// Which modules and losses are exactly Wick's own.
//
// Wick's own types keep all their state in tensors, and choose their ops only by shapes and
// settings. So they emit the same instructions at every step of `fit`, and a replay can skip their
// code. A user's class might count its calls or branch on a clock, and so might a subclass of
// Linear, so the test is on the exact type. A type that is missing here still trains correctly, but
// is not replayed.
#pragma once

#include <wick/attention.hpp>
#include <wick/convolution.hpp>
#include <wick/losses.hpp>
#include <wick/resample.hpp>

namespace wick::detail {

template <class... Types>
bool is_one_of(const std::type_info& type) {
  return ((type == typeid(Types)) || ...);
}

// nn::Function and the transformer's layers are left out: each holds a function of the user's.
inline bool is_own_module(const nn::ModuleBase& module) {
  using namespace nn;
  return is_one_of<Sequential, Linear, Embedding, Identity, ReLU, Sigmoid, Tanh, SiLU, GELU,
                   LeakyReLU, ELU, LogSigmoid, GLU, Softplus, Softmax, LogSoftmax, Flatten, Dropout,
                   Dropout2d, LayerNorm, RMSNorm, GroupNorm, BatchNorm1d, BatchNorm2d, Conv1d,
                   Conv2d, ConvTranspose1d, ConvTranspose2d, MaxPool1d, MaxPool2d, AvgPool1d,
                   AvgPool2d, AdaptiveAvgPool2d, Upsample, PixelShuffle, Pad, ConstantPad1d,
                   ZeroPad1d, ReflectionPad1d, ReplicationPad1d, CircularPad1d, ConstantPad2d,
                   ZeroPad2d, ReflectionPad2d, ReplicationPad2d, CircularPad2d, MultiheadAttention>(
      typeid(module));
}

inline bool is_own_loss(const std::type_info& type) {
  using namespace nn;
  return is_one_of<MSELoss, L1Loss, HuberLoss, CrossEntropyLoss, NLLLoss, KLDivLoss, BCELoss,
                   BCEWithLogitsLoss>(type);
}

}  // namespace wick::detail
