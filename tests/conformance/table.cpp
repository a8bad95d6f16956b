#include "table.hpp"

#include <fmt/core.h>

#include <complex>
#include <nlohmann/json.hpp>

namespace wick::conformance {

namespace {

double number_from(const Json& value) {
  return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
}

}  // namespace

Table whole_table() {
  Table all = ops_table();
  all.merge(nn_table());
  all.merge(optim_table());
  return all;
}

Tensor Args::remember(const std::string& name, const Json& description) {
  if (description.is_null()) return {};
  Tensor& tensor = tensors_[name];
  if (!tensor.defined()) tensor = load(description);
  return tensor;
}

bool Args::has(const std::string& name) const { return !args_.at(name).is_null(); }
bool Args::is_list(const std::string& name) const { return args_.at(name).is_array(); }
Tensor Args::operator[](const std::string& name) { return remember(name, args_.at(name)); }

Tensors Args::tensors(const std::string& name) {
  Tensors list;
  for (const Json& item : args_.at(name))
    list.push_back(remember(fmt::format("{}.{}", name, list.size()), item));
  return list;
}

std::vector<Tensors> Args::tensor_lists(const std::string& name) {
  std::vector<Tensors> lists;
  for (const Json& items : args_.at(name)) {
    Tensors& list = lists.emplace_back();
    for (const Json& item : items) {
      list.push_back(remember(fmt::format("{}.{}.{}", name, lists.size() - 1, list.size()), item));
    }
  }
  return lists;
}

Operand Args::operand(const std::string& name) {
  if (args_.at(name).at("kind") == "tensor") return (*this)[name];
  return scalar(name);
}

Scalar Args::scalar(const std::string& name) const {
  const Json& kind = args_.at(name).at("kind");
  const Json& value = args_.at(name).at("value");
  if (kind == "bool") return value.get<bool>();
  if (kind == "int") return value.get<int64_t>();
  if (kind == "float") return number_from(value);
  return std::complex(number_from(value.at(0)), number_from(value.at(1)));
}

std::optional<Scalar> Args::optional_scalar(const std::string& name) const {
  return has(name) ? std::optional(scalar(name)) : std::nullopt;
}

std::optional<int64_t> Args::optional_integer(const std::string& name) const {
  return has(name) ? std::optional(integer(name)) : std::nullopt;
}

std::optional<double> Args::optional_number(const std::string& name) const {
  return has(name) ? std::optional(number(name)) : std::nullopt;
}

int64_t Args::integer(const std::string& name) const { return args_.at(name); }
double Args::number(const std::string& name) const { return number_from(args_.at(name)); }
bool Args::flag(const std::string& name) const { return args_.at(name); }
std::string Args::text(const std::string& name) const { return args_.at(name); }
std::vector<int64_t> Args::integers(const std::string& name) const { return args_.at(name); }
std::vector<double> Args::numbers(const std::string& name) const { return args_.at(name); }

Dims Args::dims_of(const Tensor& x) const {
  if (!has("dim")) return x.all_dims();
  return is_list("dim") ? Dims(integers("dim")) : Dims(integer("dim"));
}

}  // namespace wick::conformance
