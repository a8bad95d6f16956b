// The two ends of a backward pass, which `backward` and `grad` share: checking the gradients that
// the user gives, and preparing those that the user gets.
#pragma once

#include <string_view>

#include "tape.hpp"

namespace wick {

// Throws unless a pass can start at `outputs`. `gradients` is empty, or has an entry per output,
// which may be undefined if the output has one element.
void check_start(std::string_view caller, std::span<const Tensor> outputs,
                 std::span<const Tensor> gradients);

// The gradient that output i starts with: the one that was given, or else 1.
Tensor starting_gradient(std::span<const Tensor> outputs, std::span<const Tensor> gradients,
                         size_t i);

// Prepares a gradient with respect to `input` for the user: the result shares memory with no other
// tensor. `outputs` and `grad_outputs` are what the backward pass started from.
Tensor gradient_for_user(Tensor gradient, const std::shared_ptr<Node>& input,
                         std::span<const Tensor> outputs, std::span<const Tensor> grad_outputs);

}  // namespace wick
