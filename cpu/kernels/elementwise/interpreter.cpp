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

// An output that aliases an input must be staged if the program reads that input after writing
// the output.
bool must_stage(const Program& program, std::span<const Operand> operands, size_t k) {
  const size_t outputs = program.outputs().size();
  for (unsigned inputs = k < outputs ? program.bytecode().read_later[k] : 0; inputs != 0;
       inputs &= inputs - 1) {
    if (operands[outputs + std::countr_zero(inputs)].block.data == operands[k].block.data)
      return true;
  }
  return false;
}

// The shape of a tile, and whether each operand is used in place, broadcast or staged. These follow
// from the strides, the dtypes, and which outputs alias inputs. A plan's launches differ only in
// addresses and scalars, so a plan works out its Tiling once.
template <class T>
struct Tiling {
  static constexpr int64_t kTile = kTileBytes / sizeof(T);

  Tiling(const Program& program, std::span<const Operand> operands, int64_t all_rows,
         int64_t all_columns)
      : rows(all_rows), columns(all_columns), width(all_columns) {
    if (rows > 1) choose_tile(operands);
    for (size_t k = 0; k < operands.size(); ++k) {
      const Block& x = operands[k].block;
      const bool is_one_row =
          height == 1 || (width == columns && x.row_stride == columns * x.stride);
      if (is_one_row && x.stride == 1 && x.dtype == dtype_for<T>() &&
          !must_stage(program, operands, k)) {
        in_place |= 1U << k;
      } else if (k < program.outputs().size()) {
        staged_outputs |= 1U << k;
      } else if (operands[k].scalar == nullptr) {
        (is_one_row && x.stride == 0 ? repeated : staged_inputs) |= 1U << k;
      }
    }
    is_conversion = program.is_identity() && in_place == 1 && staged_inputs != 0;
    set_columns(columns, width);
  }

  // A staged operand's buffer holds kTile elements, so then no tile may be wider.
  void set_columns(int64_t all_columns, int64_t widest) {
    columns = all_columns;
    width = (staged_inputs | staged_outputs) != 0 ? std::min(widest, kTile) : widest;
  }

  void choose_tile(std::span<const Operand> operands) {
    const bool has_transposed = std::ranges::any_of(operands, [](const Operand& x) {
      return x.block.row_stride != 0 && std::abs(x.block.row_stride) < std::abs(x.block.stride);
    });
    if (has_transposed) width = std::min(columns, kTile / std::min<int64_t>(rows, 16));
    // Short rows are joined into one tile. That pays for longer rows if joining needs no copy.
    const bool has_gaps = std::ranges::any_of(operands, [this](const Operand& x) {
      return x.block.stride == 1 && x.block.row_stride != 0 && x.block.row_stride != columns;
    });
    if (has_transposed || columns < (has_gaps ? 64 : kTile / 4)) height = kTile / width;
    // With a multiple of 8 rows, a tile often fills a whole number of accumulators.
    if (height > 16) height -= height % 8;
  }

  int64_t rows;
  int64_t columns;
  int64_t height = 1;  // of a tile
  int64_t width;
  bool is_conversion;     // the program only converts, so load straight into the output
  unsigned in_place = 0;  // these four have a bit for each operand
  unsigned repeated = 0;  // inputs that have one value for the whole tile
  unsigned staged_inputs = 0;
  unsigned staged_outputs = 0;
};

// A program's slots, bound to the operands' addresses and scalars, and the loop over the tiles.
template <class T>
class BoundProgram {
 public:
  // The size of `memory`, in vectors. Each buffer is a cache line longer than a tile, since buffers
  // exactly a tile apart would map to the same cache sets.
  static int64_t vectors_needed(const Bytecode& code, size_t operands) {
    return (code.constants.size() + code.spills) * kMostVectors + operands * kBufferVectors;
  }

  // The operands and the memory must outlive this object.
  BoundProgram(const Program& program, std::span<const Operand> operands, const Tiling<T>& tiling,
               Vector* memory)
      : program_(program), code_(program.bytecode()), operands_(operands), tiling_(tiling) {
    const auto take = [&memory](int64_t vectors, int64_t mask) {
      return Slot{reinterpret_cast<std::byte*>(std::exchange(memory, memory + vectors)), mask};
    };
    Slot* slot = slots_;
    for (size_t k = 0; k < operands.size(); ++k, ++slot) {
      if ((tiling.in_place >> k & 1) != 0) {
        *slot = {operands[k].block.data, Slot::kRow};
      } else if (((tiling.staged_inputs | tiling.staged_outputs) >> k & 1) != 0) {
        *slot = take(kBufferVectors, Slot::kRow);
      } else {
        *slot = take(kMostVectors, Slot::kLocal);
        if (operands[k].scalar != nullptr) repeat(*slot, scalar_as<T>(*operands[k].scalar));
      }
    }
    for (const double constant : code_.constants) {
      repeat(*slot++ = take(kMostVectors, Slot::kLocal), scalar::convert<T>(constant));
    }
    for (int i = 0; i < code_.spills; ++i) *slot++ = take(kMostVectors, Slot::kLocal);
  }

  // Rebinds to a new row after the operands have moved. Returns false if the slots must be rebuilt.
  bool move_to_row(int64_t columns) {
    for (size_t k = 0; k < program_.outputs().size(); ++k) {
      if ((tiling_.in_place >> k & 1) != 0 && must_stage(program_, operands_, k)) return false;
    }
    tiling_.set_columns(columns, columns);
    for_each_in(tiling_.in_place, [](const Block& x, Slot& slot) { slot.data = x.data; });
    return true;
  }

  void run() {
    const auto [rows, columns] = std::pair(tiling_.rows, tiling_.columns);
    const auto [height, width] = std::pair(tiling_.height, tiling_.width);
    if (height >= rows && width == columns) return run_tile(0, 0, rows, columns);
    for (int64_t row = 0; row < rows; row += height) {
      for (int64_t column = 0; column < columns; column += width) {
        for_each_in(tiling_.in_place,
                    [&](const Block& x, Slot& slot) { slot.data = x.at(row, column).data; });
        run_tile(row, column, std::min(height, rows - row), std::min(width, columns - column));
      }
    }
  }

 private:
  static constexpr int64_t kBufferVectors = (kTileBytes + 64) / sizeof(Vector);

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
    if (tiling_.is_conversion)
      return load(reinterpret_cast<T*>(slots_[0].data), operands_[1].block.at(row, column), columns,
                  rows);
    for_each_in(tiling_.repeated, [&](const Block& x, const Slot& slot) {
      T value;
      if (column > 0 || (row > 0 && x.row_stride == 0)) return;
      repeat(slot, *fetch(&value, {x.at(row, 0).data, x.dtype, 1}, 1));
    });
    for_each_in(tiling_.staged_inputs, [&](const Block& x, const Slot& slot) {
      if (row > 0 && x.row_stride == 0 && tiling_.width == tiling_.columns) return;
      load(reinterpret_cast<T*>(slot.data), x.at(row, column), columns, rows);
    });
    run_bytecode<T>(code_, slots_, rows * columns);
    for_each_in(tiling_.staged_outputs, [&](const Block& y, const Slot& slot) {
      store(y.at(row, column), reinterpret_cast<T*>(slot.data), columns, rows);
    });
  }

  const Program& program_;
  const Bytecode& code_;
  std::span<const Operand> operands_;
  Tiling<T> tiling_;
  Slot slots_[Program::kMaxOutputs + Program::kMaxSteps];
};

// One launch. The buffers and the broadcast scalars live in the context's scratch memory.
template <class T>
void bind_and_run(Context& context, const Program& program, std::span<const Operand> operands,
                  const Tiling<T>& tiling) {
  const Scratch<Vector> memory(
      context, BoundProgram<T>::vectors_needed(program.bytecode(), operands.size()));
  BoundProgram<T>(program, operands, tiling, memory.data()).run();
}

// Integer arithmetic is defined in int64, but a vector holds eight times as many uint8s. A narrower
// type T gives the same results if every input fits in T, and one of two things holds. Either the
// program only compares and selects, or it only does wrapping arithmetic and its outputs are
// truncated to T's size anyway.
template <class T>
bool can_run_as(const Program& program, std::span<const Operand> operands) {
  const auto holds = [](double x) {
    return x >= std::numeric_limits<T>::min() && x <= std::numeric_limits<T>::max();
  };
  for (const auto& [block, scalar, view] : operands.last(program.inputs())) {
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

// Calls `use` with the Tiling<T>, where T is the narrowest type that the program can run in. If the
// rows are adjacent in every operand, they are merged into one long row.
template <class Use>
void Interpreter::with_tiling(int64_t rows, int64_t columns, const Use& use) {
  const std::span operands(operands_, count_);
  if (rows > 1) {
    for (Operand& x : operands.first(columns == 1 ? count_ : 0))
      x.block.stride = x.block.row_stride;
    const auto has_no_gaps = [&](const Operand& x) {
      return x.block.row_stride == columns * x.block.stride;
    };
    if (std::ranges::all_of(operands, has_no_gaps)) columns *= std::exchange(rows, 1);
  }
  const auto use_as = [&]<class T>(T) { use(Tiling<T>(program_, operands, rows, columns)); };
  if (compute_ == DType::int64) {
    if (can_run_as<std::uint8_t>(program_, operands)) return use_as(std::uint8_t{});
    if (can_run_as<std::int32_t>(program_, operands)) return use_as(std::int32_t{});
  }
  with_compute_type(compute_, use_as);
}

void Interpreter::run(Context& context, int64_t rows, int64_t columns) {
  with_tiling(rows, columns, [&](const auto& tiling) {
    bind_and_run(context, program_, {operands_, count_}, tiling);
  });
}

void Interpreter::run_rows(Context& context, const std::function<int64_t()>& next) {
  with_compute_type(compute_, [&]<class T>(T) {
    const Scratch<Vector> memory(context,
                                 BoundProgram<T>::vectors_needed(program_.bytecode(), count_));
    for (int64_t columns = next(); columns > 0;) {
      const Tiling<T> tiling(program_, {operands_, count_}, 1, columns);
      BoundProgram<T> bound(program_, {operands_, count_}, tiling, memory.data());
      do {
        bound.run();
        columns = next();
      } while (columns > 0 && bound.move_to_row(columns));
    }
  });
}

Prepared Interpreter::prepare(int64_t rows, int64_t columns, bool is_frozen) {
  if (compute_ == DType::int64 && !is_frozen) return nullptr;
  Prepared prepared;
  with_tiling(rows, columns, [&]<class T>(const Tiling<T>& tiling) {
    const auto operands = std::make_shared<std::vector<Operand>>(operands_, operands_ + count_);
    if (!is_frozen) {
      prepared = [&program = program_, operands, tiling](Context& context) {
        for (Operand& x : *operands) x.block.data = x.view != nullptr ? x.view->data() : nullptr;
        bind_and_run(context, program, *operands, tiling);
      };
      return;
    }
    const std::shared_ptr<Vector[]> memory(
        new Vector[BoundProgram<T>::vectors_needed(program_.bytecode(), count_)]);
    prepared = [operands, memory,
                bound = BoundProgram<T>(program_, *operands, tiling, memory.get())](
                   Context&) mutable { bound.run(); };
  });
  return prepared;
}

}  // namespace wick::cpu
