// Initialisers: random weights, scaled so that activations neither explode nor vanish with depth.
//
// An output is a sum of fan_in products, so its variance is fan_in Var(w) Var(x). Kaiming
// initialisation sets Var(w) = gain^2 / fan_in to keep the variance constant. A gain of sqrt(2)
// makes up for ReLU zeroing half of its inputs. The backward pass needs the same with fan_out, and
// Xavier initialisation compromises with the mean of the two fans.
//
// Each function writes in place, records nothing on the tape, and returns its tensor. Weights are
// [out, in, ...].
#pragma once

#include <wick/tensor.hpp>

namespace wick::nn::init {

// Keep the variance steady in the forward pass (in), or in the backward pass (out).
enum class Fan : std::uint8_t { in, out };

// The gain is sqrt(2 / (1 + a^2)).
struct KaimingOptions {
  double a = 0;  // the negative slope of the leaky ReLU that follows; 1 for none at all
  Fan mode = Fan::in;
};

// One value throughout, as for a bias.
Tensor constant_(const Tensor& x, Scalar value);
inline Tensor zeros_(const Tensor& x) { return constant_(x, 0); }
inline Tensor ones_(const Tensor& x) { return constant_(x, 1); }

Tensor uniform_(const Tensor& x, double low = 0, double high = 1);  // it never gives `high`
Tensor normal_(const Tensor& x, double mean = 0, double std = 1);   // a Gaussian

// Var(w) = 2 gain^2 / (fan_in + fan_out). It suits tanh and sigmoid.
Tensor xavier_uniform_(const Tensor& weight, double gain = 1);
Tensor xavier_normal_(const Tensor& weight, double gain = 1);

// Var(w) = gain^2 / fan. It suits ReLU.
Tensor kaiming_uniform_(const Tensor& weight, KaimingOptions options = {});
Tensor kaiming_normal_(const Tensor& weight, KaimingOptions options = {});

// Random orthonormal rows, or columns if there are more rows than columns, times the gain. An
// orthogonal matrix keeps every vector's length, however often a recurrent layer applies it.
Tensor orthogonal_(const Tensor& weight, double gain = 1);

}  // namespace wick::nn::init
