// From 2-d operands of any strides and dtypes to the contiguous rows that operations.hpp reads.
//
// The 2-d loop is cut into *tiles*, and the bytecode treats each tile as one row. If an operand's
// tile is a contiguous array of the compute type, it is used in place. Otherwise it is *staged*: an
// input is converted into a buffer before the program runs, and an output is written from a buffer
// after the program has run.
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

// A program's slots, bound to the operands of one 2-d loop, and the loop over the tiles.
template <class T>
class BoundProgram {
 public:
  // The size of `memory`, in vectors. Each buffer is a cache line longer than a tile, since buffers
  // exactly a tile apart would map to the same cache sets.
  static int64_t vectors_needed(const Bytecode& code, size_t operands) {
    return (code.constants.size() + code.spills) * kMostVectors + operands * kBufferVectors;
  }

  // The operands and the memory must outlive this object.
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
      if (is_one_row && x.stride == 1 && x.dtype == dtype_for<T>() && !must_stage(k)) {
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

  // Rebinds to a new row after the operands have moved. Returns false if the slots must be rebuilt.
  bool move_to_row(int64_t columns) {
    for (size_t k = 0; k < outputs_; ++k) {
      if ((in_place_ >> k & 1) != 0 && must_stage(k)) return false;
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
    // Short rows are joined into one tile. That pays for longer rows if joining needs no copy.
    const bool has_gaps = std::ranges::any_of(operands_, [this](const Operand& x) {
      return x.block.stride == 1 && x.block.row_stride != 0 && x.block.row_stride != columns_;
    });
    if (has_transposed || columns_ < (has_gaps ? 64 : kTile / 4)) height_ = kTile / width_;
    // With a multiple of 8 rows, a tile often fills a whole number of accumulators.
    if (height_ > 16) height_ -= height_ % 8;
  }

  // An output that aliases an input must be staged if the program reads that input after writing
  // the output.
  bool must_stage(size_t k) const {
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

  // An input that is broadcast along the rows keeps its buffer from one tile to the next.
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
  bool is_conversion_;     // the program only converts, so load straight into the output
  unsigned in_place_ = 0;  // these four have a bit for each operand
  unsigned repeated_ = 0;  // inputs that have one value for the whole tile
  unsigned staged_inputs_ = 0;
  unsigned staged_outputs_ = 0;
  Slot slots_[Program::kMaxOutputs + Program::kMaxSteps];
};

// Integer arithmetic is defined in int64, but a vector holds eight times as many uint8s. A narrower
// type T gives the same results if every input fits in T, and one of two things holds. Either the
// program only compares and selects, or it only does wrapping arithmetic and its outputs are
// truncated to T's size anyway.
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
  const auto is_truncated = [](const Operand& y) {
    return kind_of(y.block.dtype) == Kind::integer && size_of(y.block.dtype) <= int64_t{sizeof(T)};
  };
  return has_only(only_selects) ||
         (has_only(wraps) &&
          std::ranges::all_of(operands.first(program.outputs().size()), is_truncated));
}

}  // namespace

// Calls use(T{}, rows, columns), with T the narrowest type that the program can run in. If the rows
// are adjacent in every operand, they are merged into one long row.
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
