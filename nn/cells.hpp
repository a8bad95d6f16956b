// One step of an LSTM or a GRU, after its matmuls.
//
// A plain RNN multiplies its state by a matrix at every step, so over many steps a gradient
// vanishes or explodes exponentially. An LSTM or a GRU instead keeps its state, scaled by a *gate*:
// a sigmoid between 0 and 1. While that gate stays near 1, the gradient passes almost unchanged.
#pragma once

#include <wick/recurrent.hpp>

namespace wick::nn {

// z [batch, 4 hidden] is the sum of the input's and h's projections.
LSTMState lstm_gates(const Tensor& z, const Tensor& c);

// The two projections are [batch, 3 hidden] each.
Tensor gru_gates(const Tensor& from_x, const Tensor& from_h, const Tensor& h);

}  // namespace wick::nn
