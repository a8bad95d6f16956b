#include "case.hpp"

#include <fmt/core.h>

#include <complex>
#include <cstring>
#include <deque>
#include <nlohmann/json.hpp>

#include "counting.hpp"
#include "exported.hpp"
#include "table.hpp"

namespace wick::conformance {

namespace {

Tensor stored_elements(const Json& description, const std::string& data) {
  const DType dtype = parse_dtype(description.at("dtype").get<std::string>());
  const auto begin = description.at("bytes").at(0).get<size_t>();
  const auto end = description.at("bytes").at(1).get<size_t>();
  if (begin > end || end > data.size())
    throw std::runtime_error("a tensor lies outside the .bin file");
  return from_host(data.data() + begin, (end - begin) / size_of(dtype), dtype, {-1});
}

// The storage goes to the device whole, and the strides are laid over it there.
Tensor laid_out(const Json& description, const Tensor& storage) {
  return storage
      .as_strided(description.at("shape").get<std::vector<int64_t>>(),
                  description.at("strides").get<std::vector<int64_t>>(),
                  description.at("offset").get<int64_t>())
      .detach()
      .requires_grad_(description.value("requires_grad", false));
}

Tensor stored_tensor(const Json& description, const std::string& data) {
  return laid_out(description, stored_elements(description, data));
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

void compare_outputs(const Json& test, const Tensors& results, const Args& args) {
  const Json& outputs = test.at("outputs");
  if (results.size() != outputs.size()) {
    throw std::runtime_error(fmt::format("{} outputs, not {}", results.size(), outputs.size()));
  }
  for (size_t i = 0; i < results.size(); ++i)
    compare(fmt::format("output {}", i), results[i], outputs[i], args);
}

// The forward pass alone. Each tensor that the op asks for is an input, and is zeros while
// freezing.
void check_frozen(const std::function<Results(Args&)>& op, const Json& test,
                  const std::string& data, Mode mode) {
  if (test.contains("raises")) return;
  Tensors inputs;
  Args eager(test.at("args"), [&](const Json& x) {
    inputs.push_back(stored_elements(x, data));
    return stored_tensor(x, data);
  });
  const Tensors expected = op(eager);
  Tensors examples;
  for (const Tensor& x : inputs) examples.push_back(zeros_like(x));

  std::optional<Frozen> frozen;
  try {
    const auto function = [&](const Tensors& given) -> Tensors {
      size_t next = 0;
      Args args(test.at("args"), [&](const Json& x) { return laid_out(x, given.at(next++)); });
      return op(args);
    };
    if (mode == Mode::exported) {
      const testing::Scratch scratch;
      export_c(scratch.path("model.c"), function, examples);
      const auto results = testing::run_exported(scratch, inputs, expected);
      if (!results) throw std::runtime_error("the run reported a bad value");
      return compare_outputs(test, *results, eager);
    }
    frozen = freeze(function, examples);
  } catch (const Error& error) {
    const auto says = [&](const char* text) { return std::strstr(error.what(), text) != nullptr; };
    if (!says("freeze cannot take") && !says("export_c cannot take")) throw;
    ++refused_by_freeze[test.at("op")];
    return;
  }
  for (size_t i = 0; i < inputs.size(); ++i) frozen->set_input(i, inputs[i]);
  const int64_t before = testing::allocations() + testing::locks();
  const bool is_sound = frozen->run();
  if (testing::allocations() + testing::locks() > before) {
    throw std::runtime_error("the run allocated or locked");
  }
  if (!is_sound) throw std::runtime_error("the run reported a bad value");
  Tensors results;
  for (size_t i = 0; i < frozen->output_count(); ++i) results.push_back(frozen->get_output(i));
  compare_outputs(test, results, eager);
}

void check(const Json& test, const std::string& data, Mode mode) {
  static const Table table = whole_table();
  const auto op = table.find(test.at("op"));
  if (op == table.end()) throw std::runtime_error("unknown op " + test.at("op").dump());
  if (mode >= Mode::frozen) return check_frozen(op->second, test, data, mode);
  const bool compiled = mode == Mode::compiled;

  // The first call of a compiled function makes its plan, and on a GPU the second makes a graph.
  // Only later calls show whether those follow new tensors. Every call's tensors are kept, so that
  // the last cannot pass by being given the addresses of an earlier one.
  std::deque<Args> every_args;
  std::deque<Tensors> every_results;
  const auto plain = [&] { return call_and_differentiate(op->second, test, every_args.back()); };
  const auto planned = compile(plain);
  for (int call = 0; call < (compiled ? 4 : 1); ++call) {
    every_args.emplace_back(test.at("args"), [&](const Json& x) { return stored_tensor(x, data); });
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
  compare_outputs(test, every_results.back(), args);
  const Json gradients = test.value("grads", Json::object());
  for (const auto& [name, expected] : gradients.items()) {
    compare("the gradient of " + name, args.loaded(name).grad(), expected, args);
  }
}

}  // namespace

std::optional<std::string> run_case(const std::string& line, const std::string& data, Mode mode) {
  std::string id = "a case";
  try {
    const Json test = Json::parse(line);
    id = test.at("id");
    check(test, data, mode);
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

}  // namespace wick::conformance
