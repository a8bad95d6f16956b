#include "testing.hpp"

#include <algorithm>
#include <complex>

namespace wick::testing {

namespace {

DType widest(const NestedList& list) {
  const auto is_integral = [](const Scalar& x) { return x.is_integral(); };
  const auto& values = list.values();
  return std::all_of(values.begin(), values.end(), is_integral) ? DType::int64 : DType::complex128;
}

}  // namespace

TensorMatcher AllClose(const NestedList& expected, double tolerance) {
  return {tensor(expected, {widest(expected), Device::cpu()}), tolerance};
}

bool TensorMatcher::match(const Tensor& actual) const {
  if (!actual.defined() || actual.shape() != expected_.shape()) return false;
  if (std::max(kind_of(actual.dtype()), kind_of(expected_.dtype())) <= Kind::integer) {
    return actual.to_vector<int64_t>() == expected_.to_vector<int64_t>();
  }
  const auto is_close = [this](double got, double wanted) {
    if (!std::isfinite(wanted)) return got == wanted || (std::isnan(got) && std::isnan(wanted));
    return std::fabs(got - wanted) <= tolerance_ * (1 + std::fabs(wanted));
  };
  const auto got = actual.to_vector<std::complex<double>>();
  const auto wanted = expected_.to_vector<std::complex<double>>();
  return std::equal(got.begin(), got.end(), wanted.begin(), [&](const auto& a, const auto& b) {
    return is_close(a.real(), b.real()) && is_close(a.imag(), b.imag());
  });
}

std::string TensorMatcher::describe() const {
  const bool is_real = !is_complex(expected_.dtype()) || !expected_.imag().any().item<bool>();
  return "should be " + to_string(is_real ? expected_.real() : expected_);
}

bool Mentions::match(const std::string& message) const {
  return std::all_of(texts_.begin(), texts_.end(), [&](const std::string& text) {
    return message.find(text) != std::string::npos;
  });
}

std::string Mentions::describe() const {
  std::string description = "should mention";
  for (const std::string& text : texts_) description += " '" + text + "'";
  return description;
}

}  // namespace wick::testing
