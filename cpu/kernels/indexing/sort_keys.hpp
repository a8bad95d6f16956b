// The items that sort.cpp and topk.cpp order. One type serves every dtype and both directions.
#pragma once

#include "loops/elements.hpp"
#include "math/series.hpp"

namespace wick::cpu {

// An element's key, and its original position in the row.
struct SortItem {
  uint64_t key;
  int64_t index;
};

// An unsigned integer that sorts as x does. The bit patterns of positive floats are already in
// order, and those of negative floats are in reverse. -0 ties with 0, and NaN sorts after infinity.
template <class T>
uint64_t key_of(T x, bool descending) {
  constexpr auto kSign = Bits<T>{1} << (8 * sizeof(T) - 1);
  auto key = std::bit_cast<Bits<T>>(x);
  if constexpr (scalar::kIsFloat<T>) {
    const Bits<T> magnitude = key & ~kSign;
    key = x != x ? ~Bits<T>{0} : x < 0 ? kSign - magnitude : kSign + magnitude;
  } else {
    key ^= kSign;
  }
  return descending ? ~key : key;
}

}  // namespace wick::cpu
