// Recurrent layers: they read a sequence a step at a time, and carry a state from step to step.
//
//   nn::LSTM lstm(10, 32, {.num_layers = 2});
//   auto [output, state] = lstm(x);     // x is [length, batch, 10], and output [length, batch, 32]
//   auto [more, later] = lstm(y, state.detach());
//
// A state that is left out, or undefined, is zeros. An input may lack the batch dimension, and then
// so does the state.
//
// For sequences that are padded at the end to one length, pass the integer `lengths` as a third
// argument. Each sequence is then processed as if it had no padding, in either direction, and its
// outputs in the padding are 0.
#pragma once

#include <wick/module.hpp>

namespace wick::nn {

// An LSTM's two states: the hidden state h, which is its output, and the cell state c, its memory.
struct LSTMState {
  Tensor h{};
  Tensor c{};

  // The same values, detached from the tape, so that the next backward pass stops here.
  LSTMState detach() const { return {h.defined() ? h.detach() : h, c.defined() ? c.detach() : c}; }
};

// Unpack it with  auto [output, state] = lstm(x).
struct LSTMResult {
  Tensor output;    // the last layer's h at each step, with both directions side by side
  LSTMState state;  // at the end, each [layers * directions, batch, hidden]
};

// The same for the layers whose only state is h.
struct RNNResult {
  Tensor output;
  Tensor state;
};

// The function that a plain RNN applies to its new state.
enum class Nonlinearity : std::uint8_t { tanh, relu };

// For all three kinds. Each layer reads the output of the one before. A bidirectional layer also
// reads the sequence from its end, which doubles the width of its output.
struct RNNOptions {
  int64_t num_layers = 1;
  Nonlinearity nonlinearity = Nonlinearity::tanh;  // relu is only for the plain RNN
  bool bias = true;
  bool batch_first = false;  // the input and the output are [batch, length, features]
  double dropout = 0;        // between the layers
  bool bidirectional = false;
};

// ---- As functions ----
//
// `weights` are in the order of a module's state: for each layer, and within it each direction,
// weight_ih, weight_hh and, with a bias, bias_ih and bias_hh.

// A whole sequence x [length, batch, features], from a state [layers * directions, batch, hidden].
LSTMResult lstm(const Tensor& x, const LSTMState& state, const std::vector<Tensor>& weights,
                const RNNOptions& options = {}, const Tensor& lengths = {});
RNNResult gru(const Tensor& x, const Tensor& state, const std::vector<Tensor>& weights,
              const RNNOptions& options = {}, const Tensor& lengths = {});
RNNResult rnn(const Tensor& x, const Tensor& state, const std::vector<Tensor>& weights,
              const RNNOptions& options = {}, const Tensor& lengths = {});

// One step, for x [batch, features] and a state [batch, hidden].
LSTMState lstm_cell(const Tensor& x, const LSTMState& state, const std::vector<Tensor>& weights);
Tensor gru_cell(const Tensor& x, const Tensor& state, const std::vector<Tensor>& weights);

// ---- As modules ----
//
// Their weights have PyTorch's names, such as "weight_ih_l0" and "bias_hh_l1_reverse", or in a
// cell, "weight_ih". To reach one, use named_parameters().

// Long short-term memory: input, forget and output gates control what the cell state takes in,
// keeps and outputs.
class LSTM : public ModuleOf<LSTM> {
 public:
  LSTM(int64_t input_size, int64_t hidden_size, const RNNOptions& options = {});
  // x is [length, batch, input], and `lengths` [batch].
  LSTMResult forward(const Tensor& x, const LSTMState& state = {}, const Tensor& lengths = {});

 private:
  RNNOptions options_;
};

// The gated recurrent unit: an LSTM's idea with one state, and one gate fewer.
class GRU : public ModuleOf<GRU> {
 public:
  GRU(int64_t input_size, int64_t hidden_size, const RNNOptions& options = {});
  // x is [length, batch, input], and `lengths` [batch].
  RNNResult forward(const Tensor& x, const Tensor& state = {}, const Tensor& lengths = {});

 private:
  RNNOptions options_;
};

// h = tanh(W x + U h + b), with no gates.
class RNN : public ModuleOf<RNN> {
 public:
  RNN(int64_t input_size, int64_t hidden_size, const RNNOptions& options = {});
  // x is [length, batch, input], and `lengths` [batch].
  RNNResult forward(const Tensor& x, const Tensor& state = {}, const Tensor& lengths = {});

 private:
  RNNOptions options_;
};

// Without a bias, a cell has neither bias_ih nor bias_hh.
struct CellOptions {
  bool bias = true;
};

// One step of an LSTM, for a loop of your own.
class LSTMCell : public ModuleOf<LSTMCell> {
 public:
  LSTMCell(int64_t input_size, int64_t hidden_size, CellOptions options = {});
  LSTMState forward(const Tensor& x, const LSTMState& state = {});  // x is [batch, input_size]
};

// One step of a GRU.
class GRUCell : public ModuleOf<GRUCell> {
 public:
  GRUCell(int64_t input_size, int64_t hidden_size, CellOptions options = {});
  Tensor forward(const Tensor& x, const Tensor& state = {});  // x is [batch, input_size]
};

}  // namespace wick::nn
