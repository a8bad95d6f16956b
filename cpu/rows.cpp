// Searching, sorting and running sums. Each row is one thread's work, in the obvious way.
#include <vector>

#include "kernels.hpp"
#include "rectangles.hpp"

namespace wick::cpu {

void run_arg_extreme(const Instruction& instruction) {
  const View& y = instruction.output();
  const View& x = instruction.input();
  const bool largest = instruction.opcode == Opcode::argmax;
  const StridedLoop rows = loop_over_rows({&y.layout, &x.layout});
  const int64_t length = x.shape().back();
  with_real_type(x.dtype, [&]<class T>(T) {
    parallel_for(rows.numel, 4 * length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        T best{};
        int64_t place = -1;
        const auto search = [&](const T* values, int64_t count, int64_t start) {
          for (int64_t i = 0; i < count; ++i) {
            if (place >= 0 && !scalar::displaces(values[i], best, largest)) continue;
            best = values[i];
            place = start + i;
          }
        };
        for_each_stretch<T>(row_of(x, rows, 1, row), length, search);
        store(row_of(y, rows, 0, row), &place, 1);
      }
    });
  });
}

void run_sort(const Instruction& instruction) {
  const View& sorted = instruction.output(0);
  const View& indices = instruction.output(1);
  const View& x = instruction.input();
  const bool descending = instruction.opcode == Opcode::sort_descending;
  const StridedLoop rows = loop_over_rows({&sorted.layout, &indices.layout, &x.layout});
  const int64_t length = x.shape().back();
  with_real_type(x.dtype, [&]<class T>(T) {
    struct Item {
      T value;
      int64_t place;
    };
    const auto goes_first = [descending](const Item& a, const Item& b) {
      return descending ? scalar::sorts_before(b.value, a.value)
                        : scalar::sorts_before(a.value, b.value);
    };
    parallel_for(rows.numel, 64 * length, [&](int64_t begin, int64_t end) {
      std::vector<T> values(length);
      std::vector<Item> items(length);
      for (int64_t row = begin; row < end; ++row) {
        load(values.data(), row_of(x, rows, 2, row), length);
        for (int64_t i = 0; i < length; ++i) items[i] = {values[i], i};
        if (!std::is_sorted(items.begin(), items.end(), goes_first)) {
          std::stable_sort(items.begin(), items.end(), goes_first);
        }
        const Block places = row_of(indices, rows, 1, row);
        for (int64_t i = 0; i < length; ++i) {
          values[i] = items[i].value;
          reinterpret_cast<int64_t*>(places.data)[i * places.stride] = items[i].place;
        }
        store(row_of(sorted, rows, 0, row), values.data(), length);
      }
    });
  });
}

void run_cumsum(const Instruction& instruction) {
  const View& y = instruction.output();
  const View& x = instruction.input();
  const StridedLoop rows = loop_over_rows({&y.layout, &x.layout});
  const int64_t length = x.shape().back();
  with_compute_type(x.dtype, [&]<class T>(T) {
    using Total = Wide<T>;
    parallel_for(rows.numel, 8 * length, [&](int64_t begin, int64_t end) {
      Total sums[kStretch];
      for (int64_t row = begin; row < end; ++row) {
        Total total{};
        const auto add_up = [&](const Total* values, int64_t count, int64_t start) {
          for (int64_t i = 0; i < count; ++i) sums[i] = total = scalar::add(total, values[i]);
          store(row_of(y, rows, 0, row).at(0, start), sums, count);
        };
        for_each_stretch<Total>(row_of(x, rows, 1, row), length, add_up);
      }
    });
  });
}

}  // namespace wick::cpu
