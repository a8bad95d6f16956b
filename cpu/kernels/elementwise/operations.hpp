// The functions that the interpreter is made of: one for each operation of core/bytecode.hpp.
//
// The usual interpreter is a loop around a `switch`. This one is *threaded code*: each function
// ends by calling the next, with the accumulator as its arguments. The compiler turns such a *tail
// call* into a jump, and the calling convention passes vectors in registers. So the accumulator
// stays in the same registers from one operation to the next. Skia's raster pipeline does this.
#pragma once

#include <array>
#include <utility>

#include "bytecode.hpp"
#include "loops/elements.hpp"
#include "math/lanes.hpp"

namespace wick::cpu {

// x86-64 and ARM both pass 8 vectors in registers.
inline constexpr int64_t kMostVectors = 8;

// The memory of one value. The elements at byte `offset` of a row are at data + (offset & mask), so
// one branch-free formula serves both kinds of slot.
struct Slot {
  static constexpr int64_t kRow = -1;   // an array as long as the row
  static constexpr int64_t kLocal = 0;  // one accumulator's worth: a spill or a broadcast scalar

  std::byte* data;
  int64_t mask;
};

// These ops return 0, 1 or one of their arguments, or combine their arguments bit by bit. So any
// type that holds the arguments also holds the result.
constexpr bool only_selects(ScalarOp op) {
  using enum ScalarOp;
  return op == eq || op == ne || op == lt || op == le || op == where || op == maximum ||
         op == minimum || op == bitwise_and || op == bitwise_or || op == bitwise_xor;
}

// The interpreter for an accumulator of one size: a vector of T for each index in `Vectors`. In
// every Machine but the widest, the last vector may be partial.
template <class T, class Vectors>
class Machine;

template <class T, size_t... kIndex>
class Machine<T, std::index_sequence<kIndex...>> {
 public:
  using Operation = Bytecode::Operation;

  // Runs the program on bytes offset..end of each row, which must fit in one accumulator.
  static void run(const Operation* operation, const Slot* slots, size_t offset, size_t end) {
    return load(operation, slots, offset, end, Accumulator<kIndex>{}...);
  }

 private:
  static constexpr size_t kVectors = sizeof...(kIndex);

  template <size_t>
  using Accumulator = Vector;
  using Function = void (*)(const Operation*, const Slot*, size_t, size_t, Accumulator<kIndex>...);

  [[gnu::always_inline]] static void next(const Operation* operation, const Slot* slots,
                                          size_t offset, size_t end, Accumulator<kIndex>... acc) {
    static constexpr auto kFunctions = functions(std::make_index_sequence<3 * kScalarOps.size()>());
    return kFunctions[operation[1].code](operation + 1, slots, offset, end, acc...);
  }

  // The elements that one operation reads or writes in one slot.
  struct Place {
    Place(Slot slot, size_t offset, size_t end)
        : data(reinterpret_cast<T*>(slot.data + (offset & slot.mask))),
          // Only a row has a partial vector. A partial store to a spill would stall the next load.
          tail(kVectors < kMostVectors ? (end & slot.mask) % sizeof(Vector) / sizeof(T) : 0) {}

    Vector read(size_t v) const {
      const T* from = data + v * kLanesOf<T>;
      return v + 1 == kVectors && tail > 0 ? load_partial(from, tail) : load_vector(from);
    }
    void write(size_t v, Vector x) const {
      T* to = data + v * kLanesOf<T>;
      v + 1 == kVectors&& tail > 0 ? store_partial(to, x, tail) : store_vector(to, x);
    }

    T* data;
    size_t tail;  // the lanes of a partial last vector
  };

  [[gnu::flatten]] static void load(const Operation* operation, const Slot* slots, size_t offset,
                                    size_t end, Accumulator<kIndex>...) {
    const Place from(slots[operation->slots[0]], offset, end);
    return next(operation, slots, offset, end, from.read(kIndex)...);
  }

  template <bool kIsLast>
  [[gnu::flatten]] static void store(const Operation* operation, const Slot* slots, size_t offset,
                                     size_t end, Accumulator<kIndex>... acc) {
    const Place to(slots[operation->slots[0]], offset, end);
    (to.write(kIndex, acc), ...);
    if (!kIsLast) return next(operation, slots, offset, end, acc...);
  }

  // Argument number kPosition of kOp is the accumulator, and any others come from their slots.
  template <ScalarOp kOp, int kPosition>
  [[gnu::flatten]] static void compute(const Operation* operation, const Slot* slots, size_t offset,
                                       size_t end, Accumulator<kIndex>... acc) {
    const auto place = [=](int i) { return Place(slots[operation->slots[i]], offset, end); };
    const Place from[] = {place(0), place(1), place(2)};
    Vector values[] = {acc...};
    for (size_t v = 0; v < kVectors; ++v) {
      const auto argument = [&](int i) {
        return i != kPosition && i < info(kOp).arity ? from[i].read(v) : values[v];
      };
      values[v] = apply<kOp, T>(argument(0), argument(1), argument(2));
    }
    return next(operation, slots, offset, end, values[kIndex]...);
  }

  template <size_t kCode>
  static constexpr Function function() {
    constexpr auto kOp = static_cast<ScalarOp>(kCode / 3);
    constexpr bool kExists = std::is_integral_v<T> && sizeof(T) < 8
                                 ? only_selects(kOp) || wraps(kOp)
                                 : info(kOp).accepts(kind_of(dtype_for<T>())) && !is_reduction(kOp);
    if constexpr (kCode <= Bytecode::kFinish) {
      return std::array<Function, 3>{load, store<false>, store<true>}[kCode];
    } else if constexpr (kExists && kCode % 3 < info(kOp).arity) {
      return compute<kOp, kCode % 3>;
    } else {
      return nullptr;
    }
  }

  template <size_t... kCode>
  static constexpr auto functions(std::index_sequence<kCode...>) {
    return std::array{function<kCode>()...};
  }
};

// Runs the program on rows of `count` elements. Each operation costs one jump, however few vectors
// it covers. So float32, the usual type, has Machines of 1 to 4 vectors for the tail of a row.
template <class T>
[[gnu::always_inline]] inline void run_bytecode(const Bytecode& code, const Slot* slots,
                                                int64_t count) {
  using Widest = Machine<T, std::make_index_sequence<kMostVectors>>;
  static constexpr auto kNarrow = []<size_t... kSize>(std::index_sequence<kSize...>) {
    return std::array{Machine<T, std::make_index_sequence<kSize + 1>>::run...};
  }(std::make_index_sequence<std::is_same_v<T, float> ? 4 : 1>());

  constexpr size_t kWidestBytes = kMostVectors * sizeof(Vector);
  constexpr size_t kNarrowBytes = kNarrow.size() * sizeof(Vector);
  const size_t end = count * sizeof(T);
  const size_t whole = end - end % kWidestBytes;
  for (size_t offset = 0; offset < whole; offset += kWidestBytes) {
    Widest::run(code.operations.data(), slots, offset, offset + kWidestBytes);
  }
  for (size_t offset = whole; offset < end; offset += kNarrowBytes) {
    const size_t stop = std::min(offset + kNarrowBytes, end);
    kNarrow[(stop - offset - 1) / sizeof(Vector)](code.operations.data(), slots, offset, stop);
  }
}

}  // namespace wick::cpu
