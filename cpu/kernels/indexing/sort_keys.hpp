// What sort.cpp and topk.cpp put in order: one kind of item, whatever the dtype and direction.
#pragma once

#include "loops/elements.hpp"
#include "math/series.hpp"

namespace wick::cpu {

struct Item {
  uint64_t key;
  int64_t place;
};

// An unsigned number that sorts as x does. The bits of positive floats are in order already, and
// those of negative ones in reverse. -0 ties with 0, and every NaN comes after infinity.
template <class T>
uint64_t key_of(T x, bool descending) {
  constexpr auto kSign = Bits<T>{1} << (8 * sizeof(T) - 1);
  auto key = std::bit_cast<Bits<T>>(x);
  if constexpr (scalar::kIsFloat<T>) {
    const Bits<T> size = key & ~kSign;
    key = x != x ? ~Bits<T>{0} : x < 0 ? kSign - size : kSign + size;
  } else {
    key ^= kSign;
  }
  return descending ? ~key : key;
}

}  // namespace wick::cpu
