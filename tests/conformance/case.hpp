// One conformance case: a call, and what PyTorch gave for it. CONTRIBUTING.md has the format.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <wick/wick.hpp>

namespace wick::conformance {

using Json = nlohmann::json;
using Tensors = std::vector<Tensor>;

// A case's arguments, by name.
class Args {
 public:
  Args(const Json& args, const std::string& data) : args_(args), data_(data) {}

  bool has(const std::string& name) const;  // false for null
  bool is_list(const std::string& name) const;

  Tensor operator[](const std::string& name);  // undefined for null
  Tensors tensors(const std::string& name);
  std::vector<Tensors> tensor_lists(const std::string& name);
  Operand operand(const std::string& name);
  Scalar scalar(const std::string& name) const;
  std::optional<Scalar> optional_scalar(const std::string& name) const;
  int64_t integer(const std::string& name) const;
  std::optional<int64_t> optional_integer(const std::string& name) const;
  double number(const std::string& name) const;
  std::optional<double> optional_number(const std::string& name) const;
  bool flag(const std::string& name) const;
  std::string text(const std::string& name) const;
  std::vector<int64_t> integers(const std::string& name) const;
  std::vector<double> numbers(const std::string& name) const;
  Dims dims_of(const Tensor& x) const;  // "dim": one, a list, or null for all

  Tensor load(const Json& description) const;  // on the current device, with its strides
  const Tensor& loaded(const std::string& name) const { return tensors_.at(name); }

 private:
  Tensor remember(const std::string& name, const Json& description);

  const Json& args_;
  const std::string& data_;
  std::map<std::string, Tensor> tensors_;
};

// An op's results. It converts from whatever the op returns.
struct Results : Tensors {
  Results(const Tensor& only) : Tensors{only} {}
  Results(const ValuesAndIndices& pair) : Tensors{pair.values, pair.indices} {}
  Results(Tensors list) : Tensors(std::move(list)) {}
};

using Table = std::map<std::string, std::function<Results(Args&)>>;
Table ops_table();
Table nn_table();
Table optim_table();

// Runs the case on one line of a .jsonl file. Returns what went wrong, or nothing if it passed.
std::optional<std::string> run_case(const std::string& line, const std::string& data,
                                    bool compiled);

}  // namespace wick::conformance
