// StateDict: tensors by name, in order. Models, optimizers and files all use it.
#pragma once

#include <map>
#include <string>
#include <wick/tensor.hpp>

namespace wick {

// A tensor with its name in the model, such as "0.weight". Plain tensors have no name.
struct Parameter : Tensor {
  Parameter(Tensor tensor, std::string its_name = {})
      : Tensor(std::move(tensor)), name(std::move(its_name)) {}
  std::string name;
};

// A list of parameters as an argument: a module's, or plain tensors in a vector or in braces.
struct Parameters : std::vector<Parameter> {
  using vector::vector;
  Parameters(std::vector<Parameter> named) : vector(std::move(named)) {}
  Parameters(const std::vector<Tensor>& plain) : vector(plain.begin(), plain.end()) {}
};

// A map from names to tensors that keeps the order in which they were added.
class StateDict {
 public:
  using Entry = std::pair<std::string, Tensor>;  // a name and its tensor

  StateDict() = default;
  StateDict(std::initializer_list<Entry> entries);

  void set(const std::string& name, Tensor tensor);  // appends, or replaces at the same position
  void erase(const std::string& name);               // the other entries keep their order

  // Look-up by name. `at` and [] throw ValueError if it is missing.
  bool contains(const std::string& name) const { return positions_.contains(name); }
  const Tensor& at(const std::string& name) const;
  const Tensor& operator[](const std::string& name) const { return at(name); }

  // The entries, in order:  for (const auto& [name, tensor] : state) ...
  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  // Copying a StateDict shares the tensors' memory, just as a module's state shares the module's.
  // `clone` copies the elements, so the clone keeps the current values while training goes on.
  StateDict clone() const;

  // Nesting: `merge` adds `other`'s entries with a prefix. `under` selects and strips a prefix.
  void merge(const std::string& prefix, const StateDict& other);
  StateDict under(const std::string& prefix) const;

  // Throws ShapeError, listing the differences, unless this has just the names, shapes and kinds
  // of dtype that `expected` has.
  void require_same_layout(const StateDict& expected) const;

  std::map<std::string, std::string> metadata;  // saved with the tensors

 private:
  std::vector<Entry> entries_;
  std::map<std::string, size_t> positions_;
};

}  // namespace wick
