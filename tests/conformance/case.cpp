#include "case.hpp"

#include <fmt/core.h>

#include <complex>
#include <cstring>
#include <deque>
#include <nlohmann/json.hpp>

namespace wick::conformance {

namespace {

double number_from(const Json& value) {
  return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
}

bool is_close(std::complex<double> actual, std::complex<double> expected, double rtol,
              double atol) {
  if (std::isfinite(expected.real()) && std::isfinite(expected.imag())) {
    return std::abs(actual - expected) <= atol + rtol * std::abs(expected);
  }
  const auto part_is_close = [&](double got, double wanted) {
    if (std::isnan(wanted)) return std::isnan(got);
    return std::isinf(wanted) ? got == wanted
                              : std::fabs(got - wanted) <= atol + rtol * std::fabs(wanted);
  };
  return part_is_close(actual.real(), expected.real()) &&
         part_is_close(actual.imag(), expected.imag());
}

void compare(const std::string& what, const Tensor& actual, const Json& description,
             const Args& args) {
  const DeviceGuard on_host(Device::cpu());
  const Tensor expected = args.load(description);
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    throw std::runtime_error(fmt::format("{} is {}{}, not {}{}", what, to_string(actual.dtype()),
                                         to_string(actual.shape()), to_string(expected.dtype()),
                                         to_string(expected.shape())));
  }
  const auto rtol = description.at("rtol").get<double>();
  const auto atol = description.at("atol").get<double>();
  const auto check_each = [&]<class T>(T, const auto& passes) {
    const std::vector<T> got = actual.to_vector<T>();
    const std::vector<T> wanted = expected.to_vector<T>();
    for (size_t i = 0; i < got.size(); ++i) {
      if (passes(got[i], wanted[i])) continue;
      throw std::runtime_error(fmt::format("element {} of {} is {}, not {} (rtol {}, atol {})", i,
                                           what, to_string(Scalar(got[i])),
                                           to_string(Scalar(wanted[i])), rtol, atol));
    }
  };
  if (kind_of(expected.dtype()) <= Kind::integer && rtol == 0 && atol == 0) {
    check_each(int64_t{}, std::equal_to());
  } else {
    check_each(std::complex<double>(), [&](auto a, auto b) { return is_close(a, b, rtol, atol); });
  }
}

Tensors call_and_differentiate(const std::function<Results(Args&)>& op, const Json& test,
                               Args& args) {
  const Tensors results = op(args);
  if (!test.contains("grad_outputs")) return results;
  Tensors outputs;
  Tensors gradients;
  for (size_t i = 0; i < test["grad_outputs"].size(); ++i) {
    if (test["grad_outputs"][i].is_null()) continue;
    outputs.push_back(results.at(i));
    gradients.push_back(args.load(test["grad_outputs"][i]));
  }
  backward(outputs, gradients);
  return results;
}

void check(const Json& test, const std::string& data, bool compiled) {
  static const Table table = [] {
    Table all = ops_table();
    all.merge(nn_table());
    all.merge(optim_table());
    return all;
  }();
  const auto op = table.find(test.at("op"));
  if (op == table.end()) throw std::runtime_error("unknown op " + test.at("op").dump());

  // The first call of a compiled function makes its plan, and on a GPU the second makes a graph.
  // Only later calls show whether those follow new tensors. Every call's tensors are kept, so that
  // the last cannot pass by being given the addresses of an earlier one.
  std::deque<Args> every_args;
  std::deque<Tensors> every_results;
  const auto plain = [&] { return call_and_differentiate(op->second, test, every_args.back()); };
  const auto planned = compile(plain);
  for (int call = 0; call < (compiled ? 4 : 1); ++call) {
    every_args.emplace_back(test.at("args"), data);
    try {
      every_results.push_back(compiled ? planned() : plain());
      synchronize();
    } catch (const Error& error) {
      // The validator's complaint is about Wick's own instruction, not about the call.
      const bool is_reported =
          std::string_view(error.what()).find(" instruction: ") == std::string_view::npos;
      if (test.contains("raises") && is_reported) continue;
      throw;
    }
    if (test.contains("raises")) throw std::runtime_error("no error was reported");
  }
  if (test.contains("raises")) return;

  const Args& args = every_args.back();
  const Tensors& results = every_results.back();
  const Json& outputs = test.at("outputs");
  if (results.size() != outputs.size()) {
    throw std::runtime_error(fmt::format("{} outputs, not {}", results.size(), outputs.size()));
  }
  for (size_t i = 0; i < results.size(); ++i)
    compare(fmt::format("output {}", i), results[i], outputs[i], args);
  const Json gradients = test.value("grads", Json::object());
  for (const auto& [name, expected] : gradients.items()) {
    compare("the gradient of " + name, args.loaded(name).grad(), expected, args);
  }
}

}  // namespace

std::optional<std::string> run_case(const std::string& line, const std::string& data,
                                    bool compiled) {
  std::string id = "a case";
  try {
    const Json test = Json::parse(line);
    id = test.at("id");
    check(test, data, compiled);
    return std::nullopt;
  } catch (const std::exception& error) {
    // An error that is still on its way must not be blamed on the next case.
    try {
      synchronize();
    } catch (const Error&) {
    }
    return id + ": " + error.what();
  }
}

// The storage goes to the device whole, and the strides are laid over it there.
Tensor Args::load(const Json& description) const {
  const DType dtype = parse_dtype(description.at("dtype").get<std::string>());
  const auto begin = description.at("bytes").at(0).get<size_t>();
  const auto end = description.at("bytes").at(1).get<size_t>();
  if (begin > end || end > data_.size())
    throw std::runtime_error("a tensor lies outside the .bin file");
  const Tensor storage =
      from_host(data_.data() + begin, (end - begin) / size_of(dtype), dtype, {-1});
  return storage
      .as_strided(description.at("shape").get<std::vector<int64_t>>(),
                  description.at("strides").get<std::vector<int64_t>>(),
                  description.at("offset").get<int64_t>())
      .detach()
      .requires_grad_(description.value("requires_grad", false));
}

Tensor Args::remember(const std::string& name, const Json& description) {
  if (description.is_null()) return {};
  if (!tensors_.contains(name)) tensors_[name] = load(description);
  return tensors_[name];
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
    for (const Json& item : items) list.push_back(item.is_null() ? Tensor() : load(item));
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
