// One step of each recurrent layer, after its matrix products.
//
// A plain RNN multiplies its state by a matrix at every step, so a gradient that goes back many
// steps shrinks or grows exponentially. The other two keep their state unless a *gate*, a sigmoid
// between 0 and 1, says otherwise. While a gate stays near 1, the gradient passes unchanged.
#pragma once

#include <wick/recurrent.hpp>

namespace wick::nn {

// z [batch, 4 hidden] is the sum of the input's and h's projections.
LSTMState lstm_gates(const Tensor& z, const Tensor& c);

// The two projections are [batch, 3 hidden] each.
Tensor gru_gates(const Tensor& from_x, const Tensor& from_h, const Tensor& h);

}  // namespace wick::nn
