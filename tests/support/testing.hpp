// What the tests share: Catch2 in either version, and matchers for tensors and errors.
//
// A test is written once and makes its tensors on the current device. Meson runs the whole
// program once for each device (see main.cpp), and reports one that is absent as skipped. Without a
// GPU, CUDA is the emulator (emulator/kernel.hpp), which leaves out the cases tagged [huge].
#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <cmath>
#include <limits>
#include <string>
#include <wick/wick.hpp>

namespace wick::testing {

#if CATCH_VERSION_MAJOR == 2
template <class T>
using Matcher = Catch::MatcherBase<T>;
#else
template <class T>
using Matcher = Catch::Matchers::MatcherBase<T>;
#endif

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline const TensorOptions kFloat64{.dtype = DType::float64};

// The same shape, and each value within tolerance * (1 + |expected|). NaN matches NaN. Values are
// compared on the host, so the matcher does not lean on the ops under test.
class TensorMatcher : public Matcher<Tensor> {
 public:
  TensorMatcher(const Tensor& expected, double tolerance)
      : expected_(expected.detach().cpu().clone()), tolerance_(tolerance) {}

  bool match(const Tensor& actual) const override;
  std::string describe() const override;

 private:
  Tensor expected_;
  double tolerance_;
};

TensorMatcher AllClose(const NestedList& expected, double tolerance = 1e-6);
inline TensorMatcher Equals(const NestedList& expected) { return AllClose(expected, 0); }

template <std::derived_from<Tensor> T>  // a template, so that a braced list is never a Tensor
TensorMatcher AllClose(const T& expected, double tolerance = 1e-6) {
  return {expected, tolerance};
}
template <std::derived_from<Tensor> T>
TensorMatcher Equals(const T& expected) {
  return {expected, 0};
}

// For CHECK_THROWS_WITH: the message has each of these in it.
class Mentions : public Matcher<std::string> {
 public:
  template <class... Texts>
  explicit Mentions(const Texts&... texts) : texts_{std::string(texts)...} {}

  bool match(const std::string& message) const override;
  std::string describe() const override;

 private:
  std::vector<std::string> texts_;
};

// Waits for x, so that an error which depends on its values is thrown on every device.
inline void finish(const Tensor& x) { synchronize(x.device()); }

}  // namespace wick::testing

using namespace wick;
using namespace wick::testing;
