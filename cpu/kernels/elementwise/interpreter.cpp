// From a rectangle of any strides and dtypes to the plain rows that operations.hpp reads.
//
// The rectangle is covered in *tiles*, and the elements of a tile count as one row. An operand
// whose tile is a plain array of the compute type is used where it lies. Any other is *staged*:
// converted or gathered into a buffer before the program runs, or written out from one afterwards.
//
//   x [1000, 48] + bias [48]      a tile is 21 rows. x and the result are used in place, and the
//                                 buffer of the bias, 21 copies of it, is filled only once
//   x [48, 1000] + bias [1000]    a tile is one row, and nothing is staged
//   x.t() + y                     a tile is 16 by 64, so that it uses whole cache lines of x
#include "interpreter.hpp"

#include "operations.hpp"
#include "parallel.hpp"

namespace wick::cpu {

namespace {

constexpr int64_t kTileBytes = 4096;
using Operand = Interpreter::Operand;

// The slots of a program on one rectangle, and the loop over its tiles.
template <class T>
class BoundProgram {
 public:
  // What `memory` must have room for. Buffers exactly a tile apart would compete for the same sets
  // of the cache.
  static int64_t vectors_needed(const Bytecode& code, size_t operands) {
    return (code.constants.size() + code.spills) * kMostVectors + operands * kBufferVectors;
  }

  // The operands and the memory must outlive it.
  BoundProgram(const Program& program, std::span<const Operand> operands, int64_t rows,
               int64_t columns, Vector* memory)
      : code_(program.bytecode()),
        operands_(operands),
        outputs_(program.outputs().size()),
        rows_(rows),
        columns_(columns),
        width_(columns) {
    if (rows > 1) choose_tile();
    const auto take = [&memory](int64_t vectors, int64_t mask) {
      return Slot{reinterpret_cast<std::byte*>(std::exchange(memory, memory + vectors)), mask};
    };
    Slot* slot = slots_;
    for (size_t k = 0; k < operands.size(); ++k, ++slot) {
      const auto& [x, scalar] = operands[k];
      const bool is_one_row =
          height_ == 1 || (width_ == columns && x.row_stride == columns * x.stride);
      if (is_one_row && x.stride == 1 && x.dtype == dtype_for<T>() && !must_wait(k)) {
        *slot = {x.data, Slot::kRow};
        in_place_ |= 1U << k;
      } else if (scalar != nullptr) {
        repeat(*slot = take(kMostVectors, Slot::kLocal), scalar_as<T>(*scalar));
      } else if (is_one_row && x.stride == 0 && k >= outputs_) {
        *slot = take(kMostVectors, Slot::kLocal);
        repeated_ |= 1U << k;
      } else {
        *slot = take(kBufferVectors, Slot::kRow);
        (k < outputs_ ? staged_outputs_ : staged_inputs_) |= 1U << k;
      }
    }
    is_conversion_ = program.is_identity() && in_place_ == 1 && staged_inputs_ != 0;
    if ((staged_inputs_ | staged_outputs_) != 0) width_ = std::min(width_, kTile);
    for (const double constant : code_.constants) {
      repeat(*slot++ = take(kMostVectors, Slot::kLocal), scalar::convert<T>(constant));
    }
    for (int i = 0; i < code_.spills; ++i) *slot++ = take(kMostVectors, Slot::kLocal);
  }

  // For one row, whose operands have moved. False if that needs other slots.
  bool move_to_row(int64_t columns) {
    for (size_t k = 0; k < outputs_; ++k) {
      if ((in_place_ >> k & 1) != 0 && must_wait(k)) return false;
    }
    columns_ = columns;
    width_ = (staged_inputs_ | staged_outputs_) != 0 ? std::min(columns, kTile) : columns;
    for_each_in(in_place_, [](const Block& x, Slot& slot) { slot.data = x.data; });
    return true;
  }

  void run() {
    if (height_ >= rows_ && width_ == columns_) return run_tile(0, 0, rows_, columns_);
    for (int64_t row = 0; row < rows_; row += height_) {
      for (int64_t column = 0; column < columns_; column += width_) {
        for_each_in(in_place_,
                    [&](const Block& x, Slot& slot) { slot.data = x.at(row, column).data; });
        run_tile(row, column, std::min(height_, rows_ - row), std::min(width_, columns_ - column));
      }
    }
  }

 private:
  static constexpr int64_t kTile = kTileBytes / sizeof(T);
  static constexpr int64_t kBufferVectors = (kTileBytes + 64) / sizeof(Vector);

  void choose_tile() {
    const bool has_transposed = std::ranges::any_of(operands_, [](const Operand& x) {
      return x.block.row_stride != 0 && std::abs(x.block.row_stride) < std::abs(x.block.stride);
    });
    if (has_transposed) width_ = std::min(columns_, kTile / std::min<int64_t>(rows_, 16));
    // Short rows are joined into one. That pays sooner if they need not be copied to do so.
    const bool has_gaps = std::ranges::any_of(operands_, [this](const Operand& x) {
      return x.block.stride == 1 && x.block.row_stride != 0 && x.block.row_stride != columns_;
    });
    if (has_transposed || columns_ < (has_gaps ? 64 : kTile / 4)) height_ = kTile / width_;
    if (height_ > 16)
      height_ -= height_ % 8;  // so that the tile often ends with a whole accumulator
  }

  // An output that is also an input must wait in its buffer, if that input has yet to be read.
  bool must_wait(size_t k) const {
    for (unsigned inputs = k < outputs_ ? code_.read_later[k] : 0; inputs != 0;
         inputs &= inputs - 1) {
      if (operands_[outputs_ + std::countr_zero(inputs)].block.data == operands_[k].block.data)
        return true;
    }
    return false;
  }

  static void repeat(const Slot& slot, T value) {
    std::fill_n(reinterpret_cast<T*>(slot.data), kMostVectors * kLanesOf<T>, value);
  }

  template <class Visit>
  void for_each_in(unsigned set, const Visit& visit) {
    for (; set != 0; set &= set - 1)
      visit(operands_[std::countr_zero(set)].block, slots_[std::countr_zero(set)]);
  }

  // An input that is the same in every row keeps its buffer from one tile to the next.
  [[gnu::always_inline]] void run_tile(int64_t row, int64_t column, int64_t rows, int64_t columns) {
    if (is_conversion_)
      return load(reinterpret_cast<T*>(slots_[0].data), operands_[1].block.at(row, column), columns,
                  rows);
    for_each_in(repeated_, [&](const Block& x, const Slot& slot) {
      T value;
      if (column > 0 || (row > 0 && x.row_stride == 0)) return;
      repeat(slot, *fetch(&value, {x.at(row, 0).data, x.dtype, 1}, 1));
    });
    for_each_in(staged_inputs_, [&](const Block& x, const Slot& slot) {
      if (row > 0 && x.row_stride == 0 && width_ == columns_) return;
      load(reinterpret_cast<T*>(slot.data), x.at(row, column), columns, rows);
    });
    run_bytecode<T>(code_, slots_, rows * columns);
    for_each_in(staged_outputs_, [&](const Block& y, const Slot& slot) {
      store(y.at(row, column), reinterpret_cast<T*>(slot.data), columns, rows);
    });
  }

  const Bytecode& code_;
  std::span<const Operand> operands_;
  size_t outputs_;
  int64_t rows_;
  int64_t columns_;
  int64_t height_ = 1;  // of a tile
  int64_t width_;
  bool is_conversion_;     // so the input can be staged straight into the output
  unsigned in_place_ = 0;  // these four have a bit for each operand
  unsigned repeated_ = 0;  // one number for a whole tile
  unsigned staged_inputs_ = 0;
  unsigned staged_outputs_ = 0;
  Slot slots_[Program::kMaxOutputs + Program::kMaxSteps];
};

// Integers are defined to be worked on as int64, but a vector holds eight times as many bytes. The
// narrower type T gives the same results if it holds every input, and the program either only
// chooses among them, or wraps and has its results cut to T's size anyway.
template <class T>
bool can_run_as(const Program& program, std::span<const Operand> operands) {
  const auto holds = [](double x) {
    return x >= std::numeric_limits<T>::min() && x <= std::numeric_limits<T>::max();
  };
  for (const auto& [block, scalar] : operands.last(program.inputs())) {
    // Each dtype that comes before uint8 or int32 fits in it.
    if (scalar != nullptr ? !holds(scalar->real()) : block.dtype > dtype_of<T>()) return false;
  }
  const auto has_only = [&](auto test) {
    return std::ranges::all_of(program.steps().subspan(program.inputs()), [&](const Step& step) {
      return step.op == ScalarOp::constant ? holds(step.constant) : test(step.op);
    });
  };
  const auto is_cut = [](const Operand& y) {
    return kind_of(y.block.dtype) == Kind::integer && size_of(y.block.dtype) <= int64_t{sizeof(T)};
  };
  return has_only(only_chooses) ||
         (has_only(wraps) && std::ranges::all_of(operands.first(program.outputs().size()), is_cut));
}

}  // namespace

// Calls use(T{}, rows, columns). Rows that follow one another in every operand are one long row.
template <class Use>
void Interpreter::simplified(int64_t rows, int64_t columns, const Use& use) {
  const std::span operands(operands_, count_);
  if (rows > 1) {
    for (Operand& x : operands.first(columns == 1 ? count_ : 0))
      x.block.stride = x.block.row_stride;
    const auto has_no_gaps = [&](const Operand& x) {
      return x.block.row_stride == columns * x.block.stride;
    };
    if (std::ranges::all_of(operands, has_no_gaps)) columns *= std::exchange(rows, 1);
  }
  if (compute_ == DType::int64) {
    if (can_run_as<std::uint8_t>(program_, operands)) return use(std::uint8_t{}, rows, columns);
    if (can_run_as<std::int32_t>(program_, operands)) return use(std::int32_t{}, rows, columns);
  }
  with_compute_type(compute_, [&](auto type) { use(type, rows, columns); });
}

void Interpreter::run(Context& context, int64_t all_rows, int64_t all_columns) {
  simplified(all_rows, all_columns, [&]<class T>(T, int64_t rows, int64_t columns) {
    const Scratch<Vector> memory(context,
                                 BoundProgram<T>::vectors_needed(program_.bytecode(), count_));
    BoundProgram<T>(program_, {operands_, count_}, rows, columns, memory.data()).run();
  });
}

void Interpreter::run_rows(Context& context, const std::function<int64_t()>& next) {
  with_compute_type(compute_, [&]<class T>(T) {
    const Scratch<Vector> memory(context,
                                 BoundProgram<T>::vectors_needed(program_.bytecode(), count_));
    for (int64_t columns = next(); columns > 0;) {
      BoundProgram<T> bound(program_, {operands_, count_}, 1, columns, memory.data());
      do {
        bound.run();
        columns = next();
      } while (columns > 0 && bound.move_to_row(columns));
    }
  });
}

Prepared Interpreter::bind(int64_t all_rows, int64_t all_columns) {
  Prepared prepared;
  simplified(all_rows, all_columns, [&]<class T>(T, int64_t rows, int64_t columns) {
    const auto operands = std::make_shared<std::vector<Operand>>(operands_, operands_ + count_);
    const std::shared_ptr<Vector[]> memory(
        new Vector[BoundProgram<T>::vectors_needed(program_.bytecode(), count_)]);
    prepared = [operands, memory,
                bound = BoundProgram<T>(program_, *operands, rows, columns, memory.get())](
                   Context&) mutable { bound.run(); };
  });
  return prepared;
}

}  // namespace wick::cpu
