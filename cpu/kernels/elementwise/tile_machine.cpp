// The interpreter's loop. tile_machine.hpp has the idea, and `run_tile` is the heart of it.
//
// A "register" here is a buffer that holds one tile. The plain machine loads every input into one,
// runs the steps from register to register, and stores the results. Most of this file skips copies:
//
//   an input that is contiguous and of the compute type    is read where it lies
//   an output like that                                    is written by its last step
//   a value that is the same along a row, as a scalar is   takes one group of lanes, not a tile
//   a conversion                                           loads straight into its output
#include "tile_machine.hpp"

#include <utility>

#include "math/lanes.hpp"
#include "narrow_step.hpp"
#include "parallel.hpp"
#include "scratch.hpp"

namespace wick::cpu {

namespace {

constexpr int64_t kTileBytes = 2048;

// Where a step's value is: in a register, or straight in a tensor's memory. A value that is the
// same along a row is kept as one group of lanes, and its mask of 0 makes every column read that.
template <class T>
struct Place {
  T* data;
  int64_t row_stride;
  int64_t mask;  // on the step from one group to the next: all ones, or 0

  T* row(int64_t i) const { return data + i * row_stride; }
};

template <class T>
using StepKernel = void (*)(const Place<T>& y, const Place<T>* values, const Step& step,
                            int64_t rows, int64_t columns);

template <ScalarOp kOp, class T>
[[gnu::flatten]] void run_step(const Place<T>& result, const Place<T>* values, const Step& step,
                               int64_t rows, int64_t columns) {
  // Copies, so that the compiler knows that the stores below leave them alone.
  const Place<T> y = result;
  const Place<T> a = values[step.args[0]];
  const Place<T> b = values[step.args[1]];
  const Place<T> c = values[step.args[2]];
  // Rows that follow one another in every operand are one long row.
  const auto has_no_gaps = [&](const Place<T>& x) { return x.row_stride == (columns & x.mask); };
  if (has_no_gaps(y) && has_no_gaps(a) && (info(kOp).arity < 2 || has_no_gaps(b)) &&
      (info(kOp).arity < 3 || has_no_gaps(c))) {
    columns *= std::exchange(rows, 1);
  }
  for (int64_t row = 0; row < rows; ++row) {
    T* out = y.row(row);
    const T* first = a.row(row);
    const T* second = b.row(row);
    const T* third = c.row(row);
    for (const T* end = out + columns; out < end; out += kLanesOf<T>) {
      apply_lanes<kOp>(out, first, second, third);
      first += kLanesOf<T> & a.mask;
      second += kLanesOf<T> & b.mask;
      third += kLanesOf<T> & c.mask;
    }
  }
}

// These give 0, 1 or one of their arguments, whole or bit by bit. So a type that holds the
// arguments holds the result.
constexpr bool only_chooses(ScalarOp op) {
  using enum ScalarOp;
  return op == eq || op == ne || op == lt || op == le || op == where || op == maximum ||
         op == minimum || op == bitwise_and || op == bitwise_or || op == bitwise_xor;
}

template <ScalarOp kOp, class T>
constexpr StepKernel<T> kernel_if_defined() {
  constexpr bool kIsNarrow = std::is_integral_v<T> && sizeof(T) < 8;
  if constexpr (kIsNarrow ? only_chooses(kOp) || wraps(kOp)
                          : info(kOp).accepts(kind_of(dtype_for<T>()))) {
    return run_step<kOp, T>;
  } else {
    return nullptr;
  }
}

#define WICK_ROW(name, arity, domain) kernel_if_defined<ScalarOp::name, T>(),
template <class T>
constexpr StepKernel<T> kKernels[] = {nullptr, nullptr, WICK_SCALAR_OPS(WICK_ROW)};
#undef WICK_ROW

struct alignas(64) Registers {
  std::byte bytes[Program::kMaxSteps][kTileBytes];
};

template <class T>
class TileMachine {
 public:
  TileMachine(const Program& program, const Block* blocks)
      : program_(program),
        steps_(program.steps()),
        outputs_(blocks),
        inputs_(blocks + program.outputs().size()),
        registers_(thread_scratch<Registers>()) {
    for (size_t i = 0; i < steps_.size(); ++i) {
      destinations_[i] = nullptr;
      if (steps_[i].op == ScalarOp::constant) {
        repeat(i, scalar::convert<T>(steps_[i].constant));
      } else if (steps_[i].op == ScalarOp::input && is_uniform(inputs_[i])) {
        T value;
        repeat(i, *fetch(&value, {inputs_[i].data, inputs_[i].dtype, 1}, 1));
      }
    }
    for (size_t k = 0; k < program.outputs().size(); ++k) {
      const int step = program.outputs()[k];
      if (can_compute_in_place(step, outputs_[k])) destinations_[step] = &outputs_[k];
    }
  }

  void run(int64_t rows, int64_t columns) {
    const bool is_dense = rows == 1 || outputs_[0].row_stride == columns;
    if (program_.is_identity() && is_direct(outputs_[0]) && is_dense && !has_transposed()) {
      return load(reinterpret_cast<T*>(outputs_[0].data), inputs_[0], columns, rows);
    }

    // Only a long row under several steps repays `prefetch_share`.
    const bool is_long =
        columns >= 16 * kTile && steps_.size() >= static_cast<size_t>(program_.inputs()) + 2;
    prefetch_end_ = is_long ? columns : 0;

    // Whole groups of lanes first, then the ragged edge. A transposed operand gets square tiles,
    // so that each cache line it touches is used up before it is evicted.
    const int64_t body = columns - columns % kLanes;
    const int64_t width = std::min(body, rows > 1 && has_transposed() ? 2 * kLanes : kTile);
    if (body > 0 && needs_no_registers()) {
      sweep(rows, 0, body, kTile / kLanes, body);
    } else if (body > 0) {
      sweep(rows, 0, body, rows == 1 ? 1 : kTile / width, width);
    }
    if (body < columns) sweep(rows, body, columns, kTile / (columns - body), columns - body);
  }

 private:
  static constexpr int64_t kTile = kTileBytes / sizeof(T);
  static constexpr int64_t kLanes = kLanesOf<T>;

  static bool is_uniform(const Block& block) { return block.stride == 0 && block.row_stride == 0; }
  static bool is_direct(const Block& block) {
    return block.dtype == dtype_for<T>() && block.stride == 1;
  }

  bool has_transposed() const {
    return std::any_of(outputs_, inputs_ + program_.inputs(), [](const Block& block) {
      return block.row_stride != 0 && std::abs(block.row_stride) < std::abs(block.stride);
    });
  }

  // One step from memory to memory, such as a + b, has no intermediates to keep in the cache.
  bool needs_no_registers() const {
    const auto computed = [](const Step& step) { return info(step.op).arity > 0; };
    const auto fits = [](const Block& input) { return is_direct(input) || input.stride == 0; };
    return program_.outputs().size() == 1 && destinations_[program_.outputs()[0]] != nullptr &&
           std::count_if(steps_.begin(), steps_.end(), computed) == 1 &&
           std::all_of(inputs_, inputs_ + program_.inputs(), fits);
  }

  T* register_of(size_t step) const {
    return reinterpret_cast<T*>(registers_.bytes[program_.register_of(step)]);
  }

  void repeat(size_t step, T value) {
    values_[step] = {register_of(step), 0, 0};
    std::fill_n(values_[step].data, kLanes, value);
  }

  // A step may write straight to its output, unless that would wipe out an input still needed.
  bool can_compute_in_place(int step, const Block& output) const {
    if (!is_direct(output) || info(steps_[step].op).arity == 0) return false;
    for (int i = 0; i < program_.inputs(); ++i) {
      if (inputs_[i].data == output.data && program_.last_use(i) > step) return false;
    }
    return true;
  }

  void sweep(int64_t rows, int64_t first_column, int64_t end_column, int64_t height,
             int64_t width) {
    for (int64_t row = 0; row < rows; row += height) {
      for (int64_t column = first_column; column < end_column; column += width) {
        run_tile(row, column, std::min(height, rows - row), std::min(width, end_column - column));
      }
    }
  }

  // A long program reads memory in a burst and then computes, and the two would take turns. So each
  // step asks for a share of the next tile's inputs, which arrive while this one is worked on.
  void prefetch_share(size_t step, int64_t row, int64_t column) const {
    constexpr size_t kLine = 64;
    const size_t steps = steps_.size() - program_.inputs();
    for (const Block& input : std::span(inputs_, program_.inputs())) {
      if (!is_direct(input)) continue;
      const std::byte* next = input.at(row, column).data;
      for (size_t byte = step * kLine; byte < kTileBytes; byte += steps * kLine) {
        __builtin_prefetch(next + byte);
      }
    }
  }

  void run_tile(int64_t row, int64_t column, int64_t rows, int64_t columns) {
    // Rows narrower than a group of lanes are packed end to end, and treated as one padded row.
    const bool is_ragged = columns % kLanes != 0;
    const int64_t step_rows = is_ragged ? 1 : rows;
    const int64_t step_columns = is_ragged ? round_up(rows * columns, kLanes) : columns;
    const auto in_memory = [&](const Block& block) {
      T* data = reinterpret_cast<T*>(block.data) + row * block.row_stride + column;
      return Place<T>{data, block.row_stride, -1};
    };

    for (int i = 0; i < program_.inputs(); ++i) {
      const Block& input = inputs_[i];
      if (is_uniform(input)) continue;
      // An input that is also a result is copied, as another result may be stored over it.
      const bool is_result = program_.last_use(i) == static_cast<int>(steps_.size());
      if (is_direct(input) && !is_ragged && !(is_result && program_.outputs().size() > 1)) {
        values_[i] = in_memory(input);
      } else if (input.stride == 0 && !is_ragged) {
        load(register_of(i), input.at(row, column), kLanes, rows);
        values_[i] = {register_of(i), kLanes, 0};
      } else {
        load(register_of(i), input.at(row, column), columns, rows);
        std::fill(register_of(i) + rows * columns, register_of(i) + step_rows * step_columns, T{});
        values_[i] = {register_of(i), columns, -1};
      }
    }

    const bool looks_ahead = columns == kTile && column + 2 * kTile <= prefetch_end_;
    for (size_t i = program_.inputs(); i < steps_.size(); ++i) {
      if (steps_[i].op == ScalarOp::constant) continue;
      if (looks_ahead) prefetch_share(i - program_.inputs(), row, column + kTile);
      const bool in_place = destinations_[i] != nullptr && !is_ragged;
      values_[i] = in_place ? in_memory(*destinations_[i]) : Place<T>{register_of(i), columns, -1};
      kKernels<T>[static_cast<int>(steps_[i].op)](values_[i], values_, steps_[i], step_rows,
                                                  step_columns);
    }

    for (size_t k = 0; k < program_.outputs().size(); ++k) {
      const int step = program_.outputs()[k];
      if (destinations_[step] == &outputs_[k] && !is_ragged) continue;
      store_value(outputs_[k].at(row, column), values_[step], rows, columns);
    }
  }

  static void store_value(const Block& to, const Place<T>& value, int64_t rows, int64_t columns) {
    if (value.mask != 0 && value.row_stride == columns) return store(to, value.data, columns, rows);
    T repeated[kTile];
    for (int64_t row = 0; row < rows; ++row) {
      if (value.mask == 0) std::fill_n(repeated, columns, *value.row(row));
      store(to.at(row, 0), value.mask == 0 ? repeated : value.row(row), columns);
    }
  }

  const Program& program_;
  std::span<const Step> steps_;
  const Block* outputs_;
  const Block* inputs_;
  Registers& registers_;
  int64_t prefetch_end_ = 0;  // the column that prefetching stops at
  Place<T> values_[Program::kMaxSteps];
  const Block* destinations_[Program::kMaxSteps];  // the output that a step writes straight to
};

// Integers are defined to be worked on as int64, but a vector holds eight times as many bytes as
// it does of those. The narrower type T gives the same results if it holds all the operands, and
// the program either only chooses among them, or wraps and has its results cut to T's size anyway.
template <class T>
bool can_run_narrow(const Program& program, const Block* blocks) {
  const auto holds = [](auto value) {
    return value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max();
  };
  const std::span outputs(blocks, program.outputs().size());
  for (const Block& input : std::span(blocks + outputs.size(), program.inputs())) {
    if (input.dtype <= dtype_of<T>()) continue;  // each dtype before uint8 or int32 fits in it
    if (input.stride != 0 || input.row_stride != 0 || input.dtype != DType::int64) return false;
    if (!holds(*reinterpret_cast<const int64_t*>(input.data))) return false;
  }
  bool chooses = true;
  bool is_cut = std::ranges::all_of(outputs, [](const Block& output) {
    return kind_of(output.dtype) == Kind::integer && size_of(output.dtype) <= int64_t{sizeof(T)};
  });
  for (const Step& step : program.steps().subspan(program.inputs())) {
    if (step.op == ScalarOp::constant && holds(step.constant)) continue;
    chooses = chooses && only_chooses(step.op);
    is_cut = is_cut && wraps(step.op);
  }
  return chooses || is_cut;
}

}  // namespace

void run_program(const Program& program, DType compute, const Block* blocks, int64_t rows,
                 int64_t columns) {
  Block rest[kMaxBlocks];
  if (const int64_t done = run_narrow_step(program, compute, blocks, rows, columns); done > 0) {
    if (done == columns) return;
    std::transform(blocks, blocks + 1 + program.inputs(), rest,
                   [done](const Block& block) { return block.at(0, done); });
    blocks = rest;
    columns -= done;
  }

  const auto run = [&]<class T>(T) { TileMachine<T>(program, blocks).run(rows, columns); };
  if (compute == DType::int64) {
    if (can_run_narrow<std::uint8_t>(program, blocks)) return run(std::uint8_t{});
    if (can_run_narrow<std::int32_t>(program, blocks)) return run(std::int32_t{});
  }
  with_compute_type(compute, run);
}

}  // namespace wick::cpu
