// Recurrent layers as a loop over the time steps. The tape records that loop like any other code,
// so "backpropagation through time" needs no special support.
//
// Each step projects its input and its hidden state h, and passes both to the gates (cells.hpp).
// Only h depends on the previous step. So the inputs of all the steps are projected first, in one
// tall matmul. The backward pass batches the gradient of h's weight likewise: see `Recurrence`.
#include <algorithm>
#include <wick/functional.hpp>

#include "cells.hpp"
#include "default_init.hpp"
#include "matmul.hpp"
#include "module_state.hpp"

namespace wick::nn {

namespace {

// The value is the number of blocks, of `hidden` rows each, in a weight of that kind of cell.
enum class CellKind : std::uint8_t { plain = 1, gru = 3, lstm = 4 };

void require_nonlinearity_fits(CellKind kind, const RNNOptions& options) {
  if (kind == CellKind::plain || options.nonlinearity == Nonlinearity::tanh) return;
  fail<ValueError>("an LSTM or a GRU has no choice of nonlinearity: only a plain RNN has.");
}

// z[t] = addend[t] + h[t] w', for each step t of a sequence.
//
// The gradient of w is the sum of dz[t]' h[t] over the steps. Step by step, each term is a matmul
// whose inner dimension is only the batch, and then an addition as large as w. But the whole sum is
// one matmul of all the dz with all the h. The tape collects all the dz anyway, as the gradient of
// the addends, so the node that receives them also computes w's gradient. That node treats the h as
// constants, so under `create_graph` each step computes its own term instead.
class Recurrence {
 public:
  Recurrence(const Tensor& addends, const Tensor& weight) : weight_(autocast(weight)) {
    // A GEMM packs w' again at every step, and packing is faster from a contiguous transposed copy.
    transposed_ = weight_.detach().t();
    if (addends.size(0) >= 4 && addends.size(1) > 1) transposed_ = transposed_.contiguous();

    const Op op("matmul", addends, weight_);
    states_ = empty({addends.size(0), addends.size(1), weight.size(1)}, options_of(weight_));
    const auto grad_weight = [](const Tensor& dz, const Tensor& h) {
      if (is_grad_enabled()) return Tensor();
      return general_matmul(dz.flatten(0, 1).to(h.dtype()), h.flatten(0, 1), {.a = true});
    };
    addends_ =
        op.record(addends.detach(), wrt(addends, kUnchanged), wrt(weight_, grad_weight, states_))
            .unbind();
  }

  Tensor operator()(int64_t t, const Tensor& state) const {
    const Tensor h = autocast(state);
    const Op op("matmul", h, weight_, addends_[t]);
    if (detail::is_tracked(weight_)) {  // no version bump: the tape has already saved states_
      map_into(Program::identity(), states_.dtype(), std::array{argument(states_[t])},
               std::array{argument(h)});
    }
    const auto grad_h = [](const Tensor& dz, const Tensor& w) { return general_matmul(dz, w, {}); };
    const auto grad_weight = [](const Tensor& dz, const Tensor& x) {
      return is_grad_enabled() ? general_matmul(dz, x, {.a = true}) : Tensor();
    };
    return op.record(general_matmul(h.detach(), transposed_, {}, addends_[t].detach()),
                     wrt(h, grad_h, weight_), wrt(weight_, grad_weight, h),
                     wrt(addends_[t], kUnchanged));
  }

 private:
  Tensor weight_;
  Tensor transposed_;
  Tensor states_;  // the h that each step starts from
  std::vector<Tensor> addends_;
};

// One direction of one layer. Every kind of cell uses an LSTMState here, but only an LSTM has a c.
class Cell {
 public:
  Cell(CellKind kind, std::span<const Tensor> weights, Nonlinearity nonlinearity = {})
      : kind_(kind), nonlinearity_(nonlinearity) {
    const int64_t rows = weights.size() >= 2 && weights[1].dim() == 2
                             ? weights[1].size(1) * static_cast<int>(kind)
                             : -1;
    bool fits = weights.size() == 2 || weights.size() == 4;
    for (size_t i = 0; i < weights.size(); ++i) {
      fits = fits && weights[i].dim() == (i < 2 ? 2 : 1) && weights[i].size(0) == rows;
    }
    if (!fits) {
      fail<ShapeError>(
          "a cell needs weights [{0} hidden, input] and [{0} hidden, hidden], and two biases [{0} "
          "hidden] or none.",
          static_cast<int>(kind));
    }
    weight_ih_ = weights[0];
    weight_hh_ = weights[1];
    if (weights.size() == 2) return;
    // A GRU's reset gate scales h's projection, including its bias, so the biases stay separate.
    // The other cells can add the two biases together.
    bias_ih_ = kind == CellKind::gru ? weights[2] : weights[2] + weights[3];
    if (kind == CellKind::gru) bias_hh_ = weights[3];
  }

  // The state as [leading..., hidden], with zeros for what was not given.
  LSTMState checked(const LSTMState& given, Dims shape) const {
    shape.push_back(weight_hh_.size(1));
    const auto part = [&](const Tensor& x) {
      if (x.defined() && x.shape() != shape)
        fail<ShapeError>("the state is {} but should be {}.", x.shape(), shape);
      return x.defined() ? x : zeros(shape, options_of(weight_hh_));
    };
    return {part(given.h), kind_ == CellKind::lstm ? part(given.c) : Tensor()};
  }

  Tensor project(const Tensor& x) const { return linear(x, weight_ih_, bias_ih_); }

  LSTMState step(const Tensor& from_x, const LSTMState& state) const {
    const Tensor& addend = kind_ == CellKind::gru ? bias_hh_ : from_x;
    return gates(from_x, general_matmul(state.h, weight_hh_, {.b = true}, addend), state);
  }

  // from_x is [length, batch, features].
  Recurrence recurrence(const Tensor& from_x) const {
    if (kind_ != CellKind::gru) return {from_x, weight_hh_};
    const Tensor bias = bias_hh_.defined() ? bias_hh_ : zeros({}, options_of(from_x));
    return {bias.expand(from_x.shape()), weight_hh_};
  }

  // z is h's projection. Except in a GRU, the input's projection has already been added to it.
  LSTMState gates(const Tensor& from_x, const Tensor& z, const LSTMState& state) const {
    if (kind_ == CellKind::gru) return {gru_gates(from_x, z, state.h)};
    if (kind_ == CellKind::lstm) return lstm_gates(z, state.c);
    return {nonlinearity_ == Nonlinearity::relu ? z.relu() : z.tanh()};
  }

 private:
  CellKind kind_;
  Nonlinearity nonlinearity_;
  Tensor weight_ih_;
  Tensor weight_hh_;
  Tensor bias_ih_;
  Tensor bias_hh_;
};

template <class Function>
LSTMState each(const LSTMState& state, Function function) {
  return {function(state.h), state.c.defined() ? function(state.c) : Tensor()};
}

LSTMState one_step(const char* name, CellKind kind, const Tensor& x, const LSTMState& given,
                   const std::vector<Tensor>& weights) {
  const Op op(name, x, given.h, given.c);
  if (x.dim() != 1 && x.dim() != 2)
    fail<ShapeError>("the input must be [batch, features] or [features], not {}.", x.shape());
  const Cell cell(kind, weights);
  const LSTMState state = cell.checked(given, x.shape().first(x.dim() - 1));
  if (x.dim() == 2)
    return each(cell.step(cell.project(x), state), [&](const Tensor& y) { return op.result(y); });
  const auto in_batch = [](const Tensor& t) { return t.unsqueeze(0); };
  return each(cell.step(cell.project(in_batch(x)), each(state, in_batch)),
              [&](const Tensor& y) { return op.result(y.squeeze(0)); });
}

// [length, batch, 1]: whether each step of x [length, batch, features] is real, and not padding.
Tensor real_steps(const Tensor& x, const Tensor& lengths) {
  if (kind_of(lengths.dtype()) != Kind::integer) {
    fail<DTypeError>("the lengths must be integers, not {}.", lengths.dtype());
  }
  if (lengths.dim() > 1 || lengths.numel() != x.size(1)) {
    fail<ShapeError>("the lengths are {} but should be [{}].", lengths.shape(), x.size(1));
  }
  const Tensor checked = copy_if_check_is_late(lengths.to(x.device()).to(DType::int64));
  check_range(Opcode::check_value, checked, 0, x.size(0), checked);
  return (arange(x.size(0), options_of(checked)).unsqueeze(1) < checked).unsqueeze(2);
}

// x is [length, batch, features]. Where `is_real` is given and false, the state is left unchanged.
// So the forward direction ends with the state of the last real step, and the reverse direction
// starts at that step.
LSTMResult along_sequence(const Cell& cell, const Tensor& x, LSTMState state, bool is_reversed,
                          const Tensor& is_real) {
  const Tensor projected = cell.project(x);
  const std::vector<Tensor> from_x = projected.unbind();
  const Recurrence from_h = cell.recurrence(projected);
  std::vector<Tensor> outputs(from_x.size());
  for (size_t i = 0; i < from_x.size(); ++i) {
    const size_t t = is_reversed ? from_x.size() - 1 - i : i;
    LSTMState next = cell.gates(from_x[t], from_h(t, state.h), state);
    if (is_real.defined()) {
      next.h = where(is_real[t], next.h, state.h);
      if (next.c.defined()) next.c = where(is_real[t], next.c, state.c);
    }
    state = std::move(next);
    outputs[t] = state.h;
  }
  return {is_real.defined() ? where(is_real, stack(outputs), 0) : stack(outputs), state};
}

LSTMResult through_layers(const char* name, CellKind kind, const Tensor& x, const LSTMState& given,
                          const std::vector<Tensor>& weights, const RNNOptions& options,
                          const Tensor& lengths) {
  const Op op(name, x, given.h, given.c, lengths);
  require_nonlinearity_fits(kind, options);
  const bool has_batch = x.dim() == 3;
  const bool swaps = has_batch && options.batch_first;
  if ((x.dim() != 2 && !has_batch) || x.size(swaps ? 1 : 0) == 0) {
    fail<ShapeError>("the input {} is not a sequence of at least one step, or a batch of them.",
                     x.shape());
  }
  const int64_t directions = options.bidirectional ? 2 : 1;
  const int64_t count = options.num_layers * directions;  // of cells
  const int64_t per_cell = options.bias ? 4 : 2;
  if (count < 1 || std::ssize(weights) != count * per_cell) {
    fail<ValueError>("these options need {} weights, not {}.", count * per_cell, weights.size());
  }
  const auto cell_at = [&](int64_t i) {
    return Cell(kind, std::span(weights).subspan(i * per_cell, per_cell), options.nonlinearity);
  };

  Tensor y = !has_batch ? x.unsqueeze(1) : swaps ? x.transpose(0, 1) : x;
  const Tensor is_real = lengths.defined() ? real_steps(y, lengths) : Tensor();
  if (is_real.defined()) y = where(is_real, y, 0);  // NaN in the padding would spoil the gradients
  LSTMState first;
  std::vector<Tensor> last_h;
  std::vector<Tensor> last_c;
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    if (layer > 0) y = dropout(y, options.dropout);
    std::vector<Tensor> outputs;
    for (int64_t i = layer * directions; i < (layer + 1) * directions; ++i) {
      const Cell cell = cell_at(i);
      if (i == 0) first = cell.checked(given, has_batch ? Dims{count, y.size(1)} : Dims{count});
      const auto of_this_cell = [&](const Tensor& all) {
        return has_batch ? all[i] : all.narrow(0, i, 1);
      };
      const auto [output, last] =
          along_sequence(cell, y, each(first, of_this_cell), i % directions == 1, is_real);
      outputs.push_back(output);
      last_h.push_back(last.h);
      if (last.c.defined()) last_c.push_back(last.c);
    }
    y = directions == 1 ? outputs[0] : cat(outputs, 2);
  }
  const auto stacked = [&](const std::vector<Tensor>& parts) {
    return parts.empty() ? Tensor() : op.result(has_batch ? stack(parts) : cat(parts));
  };
  return {op.result(!has_batch ? y.squeeze(1)
                    : swaps    ? y.transpose(0, 1)
                               : y),
          {stacked(last_h), stacked(last_c)}};
}

// ---- What the modules share ----

using detail::ModuleState;

// Adds a cell's weights to `module`, with `suffix` appended to each name.
void add_cell(const ModuleBase& module, CellKind kind, int64_t inputs, int64_t hidden, bool bias,
              const std::string& suffix = {}) {
  const auto add = [&](const char* name, const Dims& shape) {
    ModuleState::of(module).add_tensor(name + suffix, default_init(shape, hidden).requires_grad_(),
                                       ModuleState::Role::parameter);
  };
  const int64_t rows = static_cast<int>(kind) * hidden;
  add("weight_ih", {rows, inputs});
  add("weight_hh", {rows, hidden});
  if (!bias) return;
  add("bias_ih", {rows});
  add("bias_hh", {rows});
}

void add_layers(const ModuleBase& module, CellKind kind, int64_t inputs, int64_t hidden,
                const RNNOptions& options) {
  require_nonlinearity_fits(kind, options);
  if (options.num_layers < 1 || !(options.dropout >= 0 && options.dropout <= 1)) {
    fail<ValueError>("a recurrent module needs at least one layer, and a dropout from 0 to 1.");
  }
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    const std::string suffix = fmt::format("_l{}", layer);
    add_cell(module, kind, inputs, hidden, options.bias, suffix);
    if (options.bidirectional)
      add_cell(module, kind, inputs, hidden, options.bias, suffix + "_reverse");
    inputs = options.bidirectional ? 2 * hidden : hidden;
  }
}

std::vector<Tensor> weights_of(const ModuleBase& module) {
  std::vector<Tensor> weights;
  for (const ModuleState::Slot& slot : ModuleState::of(module).slots) weights.push_back(slot.value);
  return weights;
}

RNNOptions in_mode_of(const ModuleBase& module, RNNOptions options) {
  if (options.dropout > 0 && !module.is_training()) options.dropout = 0;
  return options;
}

}  // namespace

LSTMResult lstm(const Tensor& x, const LSTMState& state, const std::vector<Tensor>& weights,
                const RNNOptions& options, const Tensor& lengths) {
  return through_layers("lstm", CellKind::lstm, x, state, weights, options, lengths);
}

RNNResult gru(const Tensor& x, const Tensor& state, const std::vector<Tensor>& weights,
              const RNNOptions& options, const Tensor& lengths) {
  const auto [output, last] =
      through_layers("gru", CellKind::gru, x, {state}, weights, options, lengths);
  return {output, last.h};
}

RNNResult rnn(const Tensor& x, const Tensor& state, const std::vector<Tensor>& weights,
              const RNNOptions& options, const Tensor& lengths) {
  const auto [output, last] =
      through_layers("rnn", CellKind::plain, x, {state}, weights, options, lengths);
  return {output, last.h};
}

LSTMState lstm_cell(const Tensor& x, const LSTMState& state, const std::vector<Tensor>& weights) {
  return one_step("lstm_cell", CellKind::lstm, x, state, weights);
}

Tensor gru_cell(const Tensor& x, const Tensor& state, const std::vector<Tensor>& weights) {
  return one_step("gru_cell", CellKind::gru, x, {state}, weights).h;
}

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const RNNOptions& options) : options_(options) {
  add_layers(*this, CellKind::lstm, input_size, hidden_size, options);
}

LSTMResult LSTM::forward(const Tensor& x, const LSTMState& state, const Tensor& lengths) {
  return lstm(x, state, weights_of(*this), in_mode_of(*this, options_), lengths);
}

GRU::GRU(int64_t input_size, int64_t hidden_size, const RNNOptions& options) : options_(options) {
  add_layers(*this, CellKind::gru, input_size, hidden_size, options);
}

RNNResult GRU::forward(const Tensor& x, const Tensor& state, const Tensor& lengths) {
  return gru(x, state, weights_of(*this), in_mode_of(*this, options_), lengths);
}

RNN::RNN(int64_t input_size, int64_t hidden_size, const RNNOptions& options) : options_(options) {
  add_layers(*this, CellKind::plain, input_size, hidden_size, options);
}

RNNResult RNN::forward(const Tensor& x, const Tensor& state, const Tensor& lengths) {
  return rnn(x, state, weights_of(*this), in_mode_of(*this, options_), lengths);
}

LSTMCell::LSTMCell(int64_t input_size, int64_t hidden_size, CellOptions options) {
  add_cell(*this, CellKind::lstm, input_size, hidden_size, options.bias);
}

LSTMState LSTMCell::forward(const Tensor& x, const LSTMState& state) {
  return lstm_cell(x, state, weights_of(*this));
}

GRUCell::GRUCell(int64_t input_size, int64_t hidden_size, CellOptions options) {
  add_cell(*this, CellKind::gru, input_size, hidden_size, options.bias);
}

Tensor GRUCell::forward(const Tensor& x, const Tensor& state) {
  return gru_cell(x, state, weights_of(*this));
}

}  // namespace wick::nn
