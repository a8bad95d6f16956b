// Tensors as text, in the style of PyTorch: aligned columns, and "..." for the middle of big ones.
#include <algorithm>
#include <cmath>
#include <complex>
#include <ostream>
#include <wick/modes.hpp>
#include <wick/ops.hpp>

#include "check.hpp"

namespace wick {

namespace {

constexpr int64_t kMaxInFull = 1000;  // elements
constexpr int64_t kEdge = 3;          // shown at each end of a shortened dimension
constexpr size_t kLineWidth = 100;
constexpr std::string_view kOpening = "tensor(";

// All elements share one notation, chosen from the finite magnitudes among them.
std::string_view choose_format(const std::vector<std::complex<double>>& values) {
  double smallest = INFINITY;
  double largest = 0;
  bool whole = true;
  for (const std::complex<double>& value : values) {
    for (const double part : {std::fabs(value.real()), std::fabs(value.imag())}) {
      if (!std::isfinite(part) || part == 0) continue;
      smallest = std::min(smallest, part);
      largest = std::max(largest, part);
      whole = whole && part == std::floor(part);
    }
  }
  if (largest >= 1e8 || smallest < 1e-4) return "{:.4e}";
  return whole ? "{:#.0f}" : "{:.4f}";
}

std::vector<std::string> format_elements(const Tensor& x) {
  std::vector<std::string> texts;
  if (kind_of(x.dtype()) <= Kind::integer) {
    for (const int64_t value : x.to_vector<int64_t>()) {
      texts.push_back(to_string(x.dtype() == DType::bool_ ? Scalar(value != 0) : Scalar(value)));
    }
    return texts;
  }
  const auto values = x.to_vector<std::complex<double>>();
  const std::string_view format = choose_format(values);
  const auto write = [&](double part) {
    return std::isnan(part) ? "nan" : fmt::format(fmt::runtime(format), part);
  };
  for (const std::complex<double>& value : values) {
    texts.push_back(write(value.real()));
    if (is_complex(x.dtype())) {
      texts.back() += (value.imag() < 0 ? "-" : "+") + write(std::fabs(value.imag())) + "i";
    }
  }
  return texts;
}

// Only the elements that will be shown are read from the device, and they are padded to one width.
class Printer {
 public:
  explicit Printer(const Tensor& x) : full_shape_(x.shape()) {
    Tensor shown = x;
    for (int64_t d = 0; d < x.dim() && x.numel() > kMaxInFull; ++d) {
      if (x.size(d) <= 2 * kEdge) continue;
      shown = cat({shown.narrow(d, 0, kEdge), shown.narrow(d, -kEdge, kEdge)}, d);
    }
    shape_ = shown.shape();
    elements_ = format_elements(shown);
    for (const std::string& element : elements_) width_ = std::max(width_, element.size());
  }

  // The next bracketed list at depth `dim`. Items are separated by one line break for each of their
  // dimensions, so matrices have a blank line between them. Numbers fill a line and then wrap.
  std::string block(int64_t dim) {
    if (dim == shape_.size()) return fmt::format("{:>{}}", elements_[next_++], width_);
    const size_t indent = kOpening.size() + static_cast<size_t>(dim) + 1;
    const int64_t inner_dims = shape_.size() - dim - 1;
    const auto per_line =
        static_cast<int64_t>(std::max<size_t>((kLineWidth - indent) / (width_ + 2), 1));
    std::string text = "[";
    for (int64_t i = 0; i < shape_[dim]; ++i) {
      const bool same_line = inner_dims == 0 && i % per_line != 0;
      const std::string separator =
          same_line ? ", "
                    : "," + std::string(std::max<int64_t>(inner_dims, 1), '\n') +
                          std::string(indent, ' ');
      if (i > 0) text += separator;
      if (i == kEdge && shape_[dim] != full_shape_[dim]) text += "..." + separator;
      text += block(dim + 1);
    }
    return text + "]";
  }

 private:
  Dims full_shape_;
  Dims shape_;
  std::vector<std::string> elements_;
  size_t width_ = 0;
  size_t next_ = 0;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  const NoGradGuard no_grad;
  const AnomalyGuard unwatched(false);
  const detail::Override<Trace*> untraced(detail::modes.trace, nullptr);

  std::string text(kOpening);
  text += tensor.numel() == 0 ? "[]" : Printer(tensor).block(0);
  if (tensor.numel() == 0 || tensor.numel() > kMaxInFull) {
    text += fmt::format(", shape={}", tensor.shape());
  }
  const DType dtype = tensor.dtype();
  if (dtype != DType::float32 && dtype != DType::int64 && dtype != DType::bool_) {
    text += fmt::format(", dtype={}", dtype);
  }
  if (!tensor.device().is_cpu()) text += fmt::format(", device={}", tensor.device());
  return text + (tensor.requires_grad() ? ", requires_grad=true)" : ")");
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << to_string(tensor);
}

}  // namespace wick
