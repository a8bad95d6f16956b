// Times the cases of op_cases.py in Wick, through the conformance tables.
//
// Usage: wick_every_op THREADS < CASES    answers each line with its time in microseconds
//        wick_every_op --check < CASES    times nothing: runs the tiny cases once, and fails if an
//                                         op in the tables has none
#include <nlohmann/json.hpp>

#include "table.hpp"
#include "timing.hpp"

using namespace wick;
using namespace wick::conformance;

namespace {

Tensor drawn_tensor(const Json& description) {
  const Dims shape = description.at("shape").get<std::vector<int64_t>>();
  const DType dtype = parse_dtype(description.at("dtype").get<std::string>());
  Tensor x;
  if (dtype == DType::bool_) {
    x = rand(shape) < 0.5;
  } else if (!description.contains("range")) {
    x = randn(shape);
  } else {
    const auto [low, high] = description["range"].get<std::array<double, 2>>();
    x = low + (high - low) * rand(shape, {.dtype = DType::float64});
  }
  x = x.to(dtype);
  if (!description.contains("dims")) return x;
  return x.permute(description["dims"].get<std::vector<int64_t>>());
}

// Draws the case's tensors, and hands `use` a function that makes the call on them.
void with_call(const Table& table, const Json& test,
               const std::function<void(const std::function<void()>&)>& use) {
  const bool differentiates = test.at("backward");
  Tensors leaves;
  Args args(test.at("args"), [&](const Json& description) {
    Tensor x = drawn_tensor(description).detach();
    if (differentiates && description.at("differentiable")) leaves.push_back(x.requires_grad_());
    return x;
  });
  const auto& op = table.at(test.at("op"));
  if (!differentiates) return use([&] { op(args); });

  const auto tracked_results = [&] {
    Tensors results = op(args);
    std::erase_if(results, [](const Tensor& y) { return !y.requires_grad(); });
    return results;
  };
  Tensors dy;
  for (const Tensor& y : tracked_results()) dy.push_back(randn_like(y));
  use([&] {
    backward(tracked_results(), dy);
    for (const Tensor& leaf : leaves) leaf.set_grad({});
  });
}

void time_cases(std::istream& cases) {
  const Table table = whole_table();
  for (std::string line; std::getline(cases, line);) {
    const Json test = Json::parse(line);
    with_call(table, test, [&](const std::function<void()>& call) {
      const double time = bench::microseconds_per_call({[&](int) { call(); }}, [] {}, true)[0];
      std::cout << time << '\n' << std::flush;
    });
  }
}

bool covers_every_op(std::istream& cases) {
  const Table table = whole_table();
  Table missing = table;
  for (std::string line; std::getline(cases, line);) {
    const Json test = Json::parse(line);
    if (test.at("size") != "tiny") continue;
    with_call(table, test, [](const std::function<void()>& call) { call(); });
    missing.erase(test.at("op").get<std::string>());
  }
  for (const auto& [name, op] : missing) std::cout << name << " has no row in bench/op_cases.py\n";
  return missing.empty();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: wick_every_op (THREADS | --check) < CASES");
  if (std::string_view(argv[1]) == "--check") return covers_every_op(std::cin) ? 0 : 1;
  set_num_threads(std::stoi(argv[1]));
  time_cases(std::cin);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
