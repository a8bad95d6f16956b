// Module: a function with parameters, which may be made of other modules.
//
//   struct Net : nn::Module {
//     nn::Linear& hidden = add("hidden", nn::Linear(784, 128));
//     nn::Linear& out = add("out", nn::Linear(128, 10));
//     Tensor forward(const Tensor& x) override { return out(hidden(x).relu()); }
//   };
//
// C++ cannot list a class's members, so `add` is what tells a module of its parts. A layer that
// was left out of that would never be trained, so a module that calls one throws. Call `net(x)`
// rather than `net.forward(x)`: that makes this check, and gives errors and traces the whole path
// to each layer.
//
// Like a Tensor, a module is a handle: a copy shares its parameters, parts and mode.
#pragma once

#include <wick/op.hpp>
#include <wick/state_dict.hpp>

namespace wick::detail {

// A private member of Module would hide a user's type or function of the same name in every
// subclass. So Module declares next to nothing privately, and its workings are here.
struct ModuleState;
void require_same_class(const std::type_info& actual, const std::type_info& given_as);

}  // namespace wick::detail

namespace wick::nn {

class Module {
 public:
  Module();
  Module(const Module& other) : state_(other.state_) {}
  virtual ~Module() = default;

  Tensor operator()(const Tensor& x);

  // With PyTorch's names, such as "0.weight". A tied parameter is listed once. To give one
  // optimizer the parameters of two modules, tell them apart with a prefix, such as "encoder.".
  std::vector<Parameter> parameters(const std::string& prefix = {}) const;
  StateDict named_parameters() const;
  StateDict named_buffers() const;

  void train(bool training = true);
  void eval() { train(false); }
  bool is_training() const;

  void zero_grad() const;
  void requires_grad_(bool required = true) const;  // false freezes every parameter

  // Parameters stay the same tensors, so an optimizer that has them goes on working.
  void to(Device device) const;
  void to(DType dtype) const;  // only floating tensors are converted

  // Parameters and buffers. They share memory with the module's own; a tied one is there under
  // each of its names. A state that is loaded needs only one of those names.
  StateDict state_dict() const;
  void check_state_dict(const StateDict& state) const;  // throws if `state` does not fit
  void load_state_dict(const StateDict& state) const;   // checks it all, and only then copies

  friend std::string to_string(const Module& module);

 protected:
  // Assigning through a Module& would leave the object's class, and so its `forward`, as it was.
  // So `net[1] = nn::Tanh()` does not compile: see Sequential::replace.
  Module& operator=(const Module& other);

  virtual Tensor forward(const Tensor& x);
  virtual std::string extra_repr() const { return {}; }  // its settings, for printing

  // Each returns a reference that lasts as long as any copy of this module has that part.
  // Assigning another parameter to one ties the two.
  template <class Part>
    requires std::derived_from<std::decay_t<Part>, Module>
  std::decay_t<Part>& add(const std::string& name, Part&& part) {
    return static_cast<std::decay_t<Part>&>(add(name, hold(std::forward<Part>(part))));
  }
  Module& add(const std::string& name, std::shared_ptr<Module> part);
  Tensor& add_parameter(const std::string& name, Tensor value);  // undefined means "none"
  Tensor& add_buffer(const std::string& name, Tensor value);     // saved and moved, not trained

  // A copy made through a reference to a base class would lose the rest, `forward` included.
  template <class Part>
  static std::shared_ptr<Module> hold(Part&& part) {
    detail::require_same_class(typeid(part), typeid(std::decay_t<Part>));
    return std::make_shared<std::decay_t<Part>>(std::forward<Part>(part));
  }

  size_t part_count() const;  // the modules that were added, in that order
  Module& part(size_t index) const;

  // A module whose call takes other arguments defines its own operator(), and opens with this.
  class Call {
   public:
    explicit Call(const Module& module);

   private:
    detail::ModuleScope scope_;
    detail::Override<const Module*> outermost_;
  };

 private:
  friend struct detail::ModuleState;

  std::shared_ptr<detail::ModuleState> state_;
  std::string name_;  // what its parent calls it; empty unless a parent holds this very object
};

std::ostream& operator<<(std::ostream& out, const Module& module);

// Modules applied in turn. They are named "0", "1", ..., as in PyTorch.
//
// It takes only a braced list. C++ evaluates that from left to right, but arguments in
// parentheses in any order, which would make a seed give different weights under each compiler.
class Sequential : public Module {
 public:
  struct Item {  // any module, kept as its own type
    template <class Part>
      requires std::derived_from<std::decay_t<Part>, Module>
    Item(Part&& part) : module(hold(std::forward<Part>(part))) {}
    std::shared_ptr<Module> module;
  };

  Sequential() = default;

  // Compilers disagree on whether Sequential{inner} copies `inner` or makes a list of it. So that
  // it means one thing, a list of just one Sequential has that one's layers. `append` can nest it.
  Sequential(std::initializer_list<Item> items);

  void append(const Item& item);

  // Puts `item` in the place of a layer, and ends references to that layer. An optimizer that was
  // made earlier does not have the new parameters.
  void replace(size_t index, const Item& item);

  size_t size() const { return part_count(); }
  Module& operator[](size_t index) const { return part(index); }

  // A layer as its own type, as in net.at<nn::Linear>(0).weight. Throws if it is another.
  template <std::derived_from<Module> Part>
  Part& at(size_t index) const {
    auto* found = dynamic_cast<Part*>(&part(index));
    if (found == nullptr) throw_wrong_type(index, typeid(Part));
    return *found;
  }

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  [[noreturn]] void throw_wrong_type(size_t index, const std::type_info& wanted) const;
};

}  // namespace wick::nn
