// Every op by its name, as a function of arguments that come as JSON. wick-conformance checks the
// results of these calls, and bench/wick_every_op times them.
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
  using Loader = std::function<Tensor(const Json& description)>;

  // Each tensor is loaded when it is first asked for, and then kept.
  Args(const Json& args, Loader loader) : args_(args), loader_(std::move(loader)) {}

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

  Tensor load(const Json& description) const { return loader_(description); }
  const Tensor& loaded(const std::string& name) const { return tensors_.at(name); }

 private:
  Tensor remember(const std::string& name, const Json& description);

  const Json& args_;
  Loader loader_;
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
Table whole_table();  // those three together

}  // namespace wick::conformance
