// The less common operations on Dims, and the checks on axes.
#include <algorithm>
#include <ostream>

#include "check.hpp"

namespace wick {

Dims Dims::filled(int64_t count, int64_t value) {
  Dims dims;
  for (int64_t i = 0; i < count; ++i) dims.push_back(value);
  return dims;
}

void Dims::insert(int64_t position, int64_t value) {
  push_back(value);
  std::rotate(begin() + position, end() - 1, end());
}

void Dims::erase(int64_t position) {
  std::rotate(begin() + position, begin() + position + 1, end());
  --size_;
}

bool Dims::contains(int64_t value) const { return std::find(begin(), end(), value) != end(); }

void Dims::throw_too_long() { fail<ShapeError>("a tensor has at most {} dimensions.", kMaxRank); }

std::string to_string(const Dims& dims) {
  std::string text;
  for (const int64_t value : dims) text += fmt::format("{}{}", text.empty() ? "" : ", ", value);
  return "[" + text + "]";
}

std::ostream& operator<<(std::ostream& out, const Dims& dims) { return out << to_string(dims); }

int64_t wrap_dim(int64_t dim, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  if (dim < -count || dim >= count) {
    fail<IndexError>("dimension {} is out of range: it must be from {} to {}.", dim, -count,
                     count - 1);
  }
  return dim < 0 ? dim + count : dim;
}

Dims wrap_dims(const Dims& dims, int64_t rank) {
  Dims wrapped;
  for (const int64_t dim : dims) {
    const int64_t position = wrap_dim(dim, rank);
    if (wrapped.contains(position)) {
      fail<IndexError>("{} names dimension {} twice.", dims, position);
    }
    wrapped.push_back(position);
  }
  return wrapped;
}

}  // namespace wick
