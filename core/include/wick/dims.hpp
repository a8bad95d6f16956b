// Dims: a short list of integers. It serves as a shape, as strides and as a set of axes.
//
// The list lives inside the object, so that making a tensor or a view of one needs no
// allocation for its shape. The price is a limit on the rank, kMaxRank.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <type_traits>
#include <vector>

namespace wick {

using std::int64_t;
using std::size_t;
using std::uint64_t;

inline constexpr int kMaxRank = 8;  // the most dimensions that a tensor may have

// C++ counts bool as an integer, which would let `x.sum(true)` mean "sum dimension 1".
template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

// One axis. Negative values count from the last axis.
struct Dim {
  template <std::convertible_to<int64_t> T>
    requires Integer<T> || std::is_enum_v<T>
  Dim(T axis) : value(static_cast<int64_t>(axis)) {}
  int64_t value;
};

// Up to kMaxRank integers. Write one as {2, 3}, or as a single number.
class Dims {
 public:
  Dims() = default;
  template <std::same_as<bool> T>  // templates, so that 1 and {0, 1} are never taken for bools
  Dims(T) = delete;
  template <std::same_as<bool> T>
  Dims(std::initializer_list<T>) = delete;
  template <Integer T>
  Dims(T only) {
    push_back(static_cast<int64_t>(only));
  }
  Dims(std::initializer_list<Dim> values) {  // of Dim, so that a bool among them is refused too
    for (const Dim dim : values) push_back(dim.value);
  }
  Dims(const std::vector<int64_t>& values) : Dims(values.data(), values.data() + values.size()) {}
  Dims(const int64_t* first, const int64_t* last) {
    for (; first != last; ++first) push_back(*first);
  }
  static Dims filled(int64_t count, int64_t value);  // filled(3, 1) is [1, 1, 1]

  // As in std::vector, positions are not checked. Use Tensor::size(-1) to count from the end.
  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t& operator[](int64_t i) { return values_[i]; }
  int64_t operator[](int64_t i) const { return values_[i]; }
  int64_t back() const { return values_[size_ - 1]; }
  int64_t* begin() { return values_; }
  int64_t* end() { return values_ + size_; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + size_; }

  // Growing past kMaxRank throws ShapeError.
  void push_back(int64_t value) {
    if (size_ == kMaxRank) throw_too_long();
    values_[size_++] = value;
  }
  void insert(int64_t position, int64_t value);
  void erase(int64_t position);

  // The leading and the trailing `count` values.
  Dims first(int64_t count) const { return {begin(), begin() + count}; }
  Dims last(int64_t count) const { return {end() - count, end()}; }

  // Whether any of the values equals this one.
  bool contains(int64_t value) const;

  // The product of the values: for a shape, the number of elements. An empty list gives 1.
  int64_t product() const {
    int64_t result = 1;
    for (const int64_t value : *this) result *= value;
    return result;
  }

  // Two lists are equal if they have the same values in the same order.
  friend bool operator==(const Dims& a, const Dims& b) {
    if (a.size_ != b.size_) return false;
    for (int64_t i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] static void throw_too_long();

  int64_t values_[kMaxRank]{};
  int64_t size_ = 0;
};

// Formats the list as "[2, 3]".
std::string to_string(const Dims& dims);
std::ostream& operator<<(std::ostream& out, const Dims& dims);

}  // namespace wick
