// How a call spells a kernel's template arguments and lays out its members.
#include "launch.hpp"

#include <algorithm>
#include <mutex>
#include <set>
#include <string>

namespace wick::cuda {
namespace {

template <class T>
T value_as(const Scalar& x) {
  if (x.is_integral()) return scalar::convert<T>(x.integer());
  return scalar::convert<T>(scalar::Complex<double>{x.real(), x.imag()});
}

}  // namespace

size_t KernelName::Hash::operator()(const KernelName& name) const {
  size_t hash = std::hash<const void*>()(name.kernel) + name.program_id;
  hash += std::hash<const void*>()(name.definitions);
  for (int i = 0; i < name.count; ++i) {
    hash = hash * 1000003 + std::hash<const void*>()(name.arguments[i]);
  }
  return hash;
}

void KernelCall::add_argument(int number) {
  // A KernelName needs strings that are never freed, so the numerals come from a table. The largest
  // argument is a count of foreach groups, each of which takes at least 24 bytes of parameters.
  static const auto* numerals = [] {
    auto* words = new std::array<std::string, kMaxBytes / 24 + 1>;
    for (size_t n = 0; n < words->size(); ++n) (*words)[n] = std::to_string(n);
    return words;
  }();
  add_argument((*numerals)[number].c_str());
}

const char* type_name(DType dtype) {
  static constexpr std::array<const char*, kDTypeCount> kTypes = {
      "Bool",  "unsigned char", "signed char",    "short",
      "int",   "Int",           "Half",           "BFloat16",
      "float", "double",        "Complex<float>", "Complex<double>"};
  return kTypes[static_cast<size_t>(dtype)];
}

void KernelCall::add_argument(DType dtype) { add_argument(type_name(dtype)); }

// Interns the text: equal texts get the same address, which is never freed. The set grows by at
// most one entry for each kernel that is compiled.
void KernelCall::define(const std::string& definitions) {
  static auto* texts = new std::set<std::string>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  name_.definitions = texts->insert(definitions).first->c_str();
}

void KernelCall::add_argument(const Program& program) {
  program_ = &program;
  name_.program_id = program.id();
  add_argument("Formula");
}

void KernelCall::add_loop(const StridedLoop& loop, int operands) {
  add_shape(std::span(loop.shape, loop.rank));
  for (int i = 0; i < operands; ++i) {
    add_strides(std::span(loop.shape, loop.rank), std::span(loop.strides[i], loop.rank));
  }
}

void KernelCall::add_loop(const Dims& shape, std::initializer_list<Dims> strides) {
  add_shape(shape);
  for (const Dims& each : strides) add_strides(shape, each);
}

void KernelCall::add_shape(std::span<const int64_t> shape) {
  int64_t positions = 1;
  for (const int64_t size : shape) {
    add(divisor_for(size));
    positions *= size;
  }
  allow_for(positions);
}

void KernelCall::add_strides(std::span<const int64_t> shape, std::span<const int64_t> strides) {
  int64_t reach = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    add(strides[d]);
    reach += (shape[d] - 1) * std::abs(strides[d]);
  }
  allow_for(reach);
}

void KernelCall::add_slot(const Argument& operand, DType compute) {
  std::array<std::byte, 16> slot{};
  const auto fill = [&](const auto& value) {
    std::ranges::copy(std::as_bytes(std::span(&value, 1)), slot.begin());
  };
  if (operand.view != nullptr) {
    fill(operand.view->data());
  } else if (compute == DType::int64) {
    fill(value_as<Int>(*operand.scalar));
  } else if (compute == DType::float32 || compute == DType::complex64) {
    fill(value_as<scalar::Complex<float>>(*operand.scalar));  // a real kernel reads the first half
  } else {
    fill(value_as<scalar::Complex<double>>(*operand.scalar));
  }
  add(slot);
}

bool KernelCall::operator==(const KernelCall& other) const {
  return name_ == other.name_ && blocks == other.blocks && size_ == other.size_ &&
         std::memcmp(parameters_.data(), other.parameters_.data(), size_) == 0;
}

}  // namespace wick::cuda
