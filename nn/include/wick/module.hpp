// Module: a function with parameters, which may be made of other modules.
//
//   struct Net : nn::Module {
//     nn::Linear& hidden = add("hidden", nn::Linear(784, 128));
//     nn::Linear& out = add("out", nn::Linear(128, 10));
//     Tensor forward(const Tensor& x) override { return out(hidden(x).relu()); }
//   };
//
// C++ cannot list a class's members, so a module registers its submodules, or *parts*, with `add`.
// A layer that is not registered would never be trained, so calling one from a module throws. Call
// `net(x)` rather than `net.forward(x)`: the call operator makes that check, and gives errors and
// traces the full path to each layer.
//
// Like a Tensor, a module is a handle: a copy shares its parameters, submodules and mode.
//
// A C++ override cannot change its argument or result types, so there are two classes to derive
// from, Module and ModuleOf:
//
//   ModuleBase            parameters, submodules, mode and state: everything but the call
//     Module              `forward` takes one tensor and returns one
//     ModuleOf<Self>      `forward` takes and returns anything
//
// Read next: layers.hpp, for the standard modules.
#pragma once

#include <wick/op.hpp>
#include <wick/state_dict.hpp>

namespace wick::nn {
class ModuleBase;
class Module;
}  // namespace wick::nn

namespace wick::detail {

// A private member of a module would hide a user's type or function of the same name in every
// subclass. So a module declares few private names, and its implementation is in this namespace.
struct ModuleState;
void require_same_class(const std::type_info& actual, const std::type_info& given_as);
[[noreturn]] void throw_not_one_tensor(const nn::ModuleBase& module);
[[noreturn]] void throw_forward_not_virtual(const std::type_info& actual,
                                            const std::type_info& self);

// ForwardArgument<M, 1> is the type of the second argument of M::forward. It names no type if there
// is no such argument, or if `forward` is overloaded.
template <size_t I, class Result, class M, class... Arguments>
  requires(I < sizeof...(Arguments))
std::tuple_element<I, std::tuple<Arguments...>> argument_of(Result (M::*)(Arguments...));
template <size_t I, class Result, class M, class... Arguments>
  requires(I < sizeof...(Arguments))
std::tuple_element<I, std::tuple<Arguments...>> argument_of(Result (M::*)(Arguments...) const);
template <class M, size_t I>
using ForwardArgument = typename decltype(argument_of<I>(&M::forward))::type;

}  // namespace wick::detail

namespace wick::nn {

// For `load_state_dict`.
struct LoadOptions {
  bool strict = true;  // false allows missing and unexpected names
};

// The names that a load with `strict = false` skipped.
struct IncompatibleKeys {
  std::vector<std::string> missing_keys;     // the module has them, and they keep their values
  std::vector<std::string> unexpected_keys;  // only the state has them
};

// The common base of all modules. To accept any kind of module, take a ModuleBase&.
class ModuleBase {
 public:
  ModuleBase();
  ModuleBase(const ModuleBase& other) : state_(other.state_) {}
  virtual ~ModuleBase() = default;

  // The parameters, with PyTorch's names, such as "0.weight". A tied parameter is listed once. To
  // give one optimizer the parameters of two modules, tell them apart with a prefix: "encoder.".
  std::vector<Parameter> parameters(const std::string& prefix = {}) const;
  StateDict named_parameters() const;
  StateDict named_buffers() const;

  // This module and all its submodules, each once, parents first. Name a class to get only the
  // modules of that class:  for (nn::Conv2d& conv : net.modules<nn::Conv2d>()) ...
  template <std::derived_from<ModuleBase> Part = ModuleBase>
  std::vector<std::reference_wrapper<Part>> modules() {
    std::vector<std::reference_wrapper<Part>> found;
    visit_modules(/*parents_first=*/true, [&](ModuleBase& module) {
      if (auto* match = dynamic_cast<Part*>(&module)) found.emplace_back(*match);
    });
    return found;
  }
  // Calls `function` on the same modules, children first.
  void apply(const std::function<void(ModuleBase&)>& function) {
    visit_modules(/*parents_first=*/false, function);
  }

  // Sets training or evaluation mode, for all submodules too. A module starts in training mode. The
  // mode matters to dropout and batch norm. `eval` does not turn the tape off: NoGradGuard does.
  void train(bool training = true);
  void eval() { train(false); }
  bool is_training() const;

  void zero_grad() const;                           // makes each parameter's grad() undefined
  void requires_grad_(bool required = true) const;  // false freezes every parameter

  // Each parameter keeps its identity, so an optimizer that already has it goes on working.
  void to(Device device) const;
  void to(DType dtype) const;  // only floating tensors are converted

  // The parameters and buffers, sharing memory with the module's tensors. A tied tensor is listed
  // under each of its names, but a state to be loaded needs only one of those names.
  StateDict state_dict() const;
  void check_state_dict(const StateDict& state) const;  // throws if `state` does not fit
  // Checks the whole state before it copies anything. A tensor of the wrong shape is an error even
  // with `strict = false`: erase that name from the state.
  IncompatibleKeys load_state_dict(const StateDict& state, LoadOptions options = {}) const;

  // The submodules and their settings as an indented tree, and the number of parameter elements.
  friend std::string to_string(const ModuleBase& module);

 protected:
  // Assigning through a Module& would leave the object's class, and so its `forward`, as it was.
  // So `net[1] = nn::Tanh()` does not compile: see Sequential::replace.
  ModuleBase& operator=(const ModuleBase& other);

  virtual std::string extra_repr() const { return {}; }  // its settings, for printing

  // These register a submodule, a parameter or a buffer. Each returns a reference that is valid as
  // long as any copy of this module lives. Assigning another parameter to that reference ties the
  // two. An undefined parameter means "none". A buffer is saved and moved with the module, but is
  // not trained.
  template <class Part>
    requires std::derived_from<std::decay_t<Part>, ModuleBase>
  std::decay_t<Part>& add(const std::string& name, Part&& part) {
    return static_cast<std::decay_t<Part>&>(add(name, hold(std::forward<Part>(part))));
  }
  template <std::derived_from<ModuleBase> Part>
  Part& add(const std::string& name, std::shared_ptr<Part> part) {
    add_shared_part(name, part);
    return *part;
  }
  Tensor& add_parameter(const std::string& name, Tensor value);
  Tensor& add_buffer(const std::string& name, Tensor value);

  // Copies or moves a module to the heap. It throws for a reference to a base class, since that
  // copy would slice off the derived class, `forward` included.
  template <class Part, class Class = std::decay_t<Part>>
  static std::shared_ptr<std::conditional_t<std::derived_from<Class, Module>, Module, Class>> hold(
      Part&& part) {
    detail::require_same_class(typeid(part), typeid(Class));
    return std::make_shared<Class>(std::forward<Part>(part));
  }

  size_t part_count() const;         // the modules that were added, in that order
  Module& part(size_t index) const;  // throws if that part is a ModuleOf

  // A submodule, downcast to `Part`. Throws if it has another type.
  template <std::derived_from<ModuleBase> Part>
  Part& part_as(size_t index) const {
    auto* found = dynamic_cast<Part*>(&any_part_at(index));
    if (found == nullptr) throw_wrong_type(index, typeid(Part));
    return *found;
  }

  // The scope of one call. While it lives, errors and traces name the module, and layers that were
  // never added are reported. A module that defines its own operator() starts it by making a Call.
  class Call {
   public:
    explicit Call(const ModuleBase& module);

   private:
    std::string path_;
    detail::ModuleScope scope_;
    detail::Override<const ModuleBase*> outermost_;
    detail::Override<const ModuleBase*> innermost_;
  };

 private:
  friend struct detail::ModuleState;

  void add_shared_part(const std::string& name, std::shared_ptr<ModuleBase> part);
  void visit_modules(bool parents_first, const std::function<void(ModuleBase&)>& visit);
  ModuleBase& any_part_at(size_t index) const;
  [[noreturn]] void throw_wrong_type(size_t index, const std::type_info& wanted) const;
  virtual Tensor call_with_one_tensor(const Tensor& x);  // how a Sequential calls any layer

  std::shared_ptr<detail::ModuleState> state_;
  std::string name_;  // its name in its parent; empty unless a parent holds this very object
  std::weak_ptr<const detail::ModuleState> holder_;                    // that parent
  std::vector<std::shared_ptr<detail::ModuleState>> replaced_states_;  // see operator=
};

// Prints what `to_string` gives.
std::ostream& operator<<(std::ostream& out, const ModuleBase& module);

// The base of a module whose `forward` takes one tensor and returns one.
class Module : public ModuleBase {
 public:
  Module() = default;
  Module(const Module&) = default;

  Tensor operator()(const Tensor& x);  // runs `forward`, and names the module in errors

 protected:
  Module& operator=(const Module&) = default;
  virtual Tensor forward(const Tensor& x);  // what the module computes: override it

 private:
  Tensor call_with_one_tensor(const Tensor& x) final { return (*this)(x); }
};

// The base of a module whose `forward` has any other signature. The module passes itself as `Self`:
//
//   struct Cell : nn::ModuleOf<Cell> {
//     nn::Linear& mix = add("mix", nn::Linear(8 + 16, 16));
//     Tensor forward(const Tensor& x, const Tensor& h) { return mix(cat({x, h}, 1)).tanh(); }
//   };
//   h = cell(x, h);
//
// `forward` is public and is not an override. It may have default arguments and overloads. The call
// goes to Self::forward, so a subclass's `forward` would be silently ignored. Calling a subclass
// therefore throws, unless Self makes its `forward` virtual and declares:
//
//   static constexpr bool kForwardIsVirtual = true;
//
// A Sequential can run a ModuleOf only if its `forward` takes one tensor and returns one. Access it
// there with `at`, since [] must return a Module, and so throws.
template <class Self>
class ModuleOf : public ModuleBase {
 public:
  // Runs Self::forward, and names the module in errors and traces.
  template <class... Arguments>
  decltype(auto) operator()(Arguments&&... arguments) {
    return call_forward(std::forward<Arguments>(arguments)...);
  }

  // A braced list, as in cell(x, {h, c}), has no type for the template above to deduce. These
  // overloads take the types from `forward`, if it is not overloaded and has at most four
  // arguments. `M` delays that lookup until the call, when Self is a complete class.
  template <class M = Self>
  decltype(auto) operator()(detail::ForwardArgument<M, 0> a) {
    return call_forward(std::forward<decltype(a)>(a));
  }
  template <class M = Self>
  decltype(auto) operator()(detail::ForwardArgument<M, 0> a, detail::ForwardArgument<M, 1> b) {
    return call_forward(std::forward<decltype(a)>(a), std::forward<decltype(b)>(b));
  }
  template <class M = Self>
  decltype(auto) operator()(detail::ForwardArgument<M, 0> a, detail::ForwardArgument<M, 1> b,
                            detail::ForwardArgument<M, 2> c) {
    return call_forward(std::forward<decltype(a)>(a), std::forward<decltype(b)>(b),
                        std::forward<decltype(c)>(c));
  }
  template <class M = Self>
  decltype(auto) operator()(detail::ForwardArgument<M, 0> a, detail::ForwardArgument<M, 1> b,
                            detail::ForwardArgument<M, 2> c, detail::ForwardArgument<M, 3> d) {
    return call_forward(std::forward<decltype(a)>(a), std::forward<decltype(b)>(b),
                        std::forward<decltype(c)>(c), std::forward<decltype(d)>(d));
  }

 private:
  // Only Self can construct this base, so using `struct Lstm : ModuleOf<Gru>` does not compile.
  friend Self;
  ModuleOf() = default;
  ModuleOf(const ModuleOf&) = default;
  ModuleOf& operator=(const ModuleOf&) = default;

  template <class... Arguments>
  decltype(auto) call_forward(Arguments&&... arguments) {
    if constexpr (!requires { requires Self::kForwardIsVirtual; }) {
      if (typeid(*this) != typeid(Self))
        detail::throw_forward_not_virtual(typeid(*this), typeid(Self));
    }
    const Call call(*this);
    return static_cast<Self&>(*this).forward(std::forward<Arguments>(arguments)...);
  }

  Tensor call_with_one_tensor(const Tensor& x) final {
    if constexpr (requires(Self& self) {
                    { self.forward(x) } -> std::convertible_to<Tensor>;
                  }) {
      return call_forward(x);
    } else {
      detail::throw_not_one_tensor(*this);
    }
  }
};

// Modules applied in turn. They are named "0", "1", ..., as in PyTorch.
//
// The constructor takes only a braced list, which C++ evaluates from left to right. Arguments in
// parentheses may be evaluated in any order, so the weights that a seed gives would then depend on
// the compiler.
class Sequential : public Module {
 public:
  // Any module, kept as its own type.
  struct Item {
    template <class Part>
      requires std::derived_from<std::decay_t<Part>, ModuleBase>
    Item(Part&& part) : module(hold(std::forward<Part>(part))) {}
    std::shared_ptr<ModuleBase> module;
  };

  Sequential() = default;

  // Compilers disagree on whether Sequential{inner} copies `inner` or makes a list of it. To make
  // the two agree, a list of exactly one Sequential gives that Sequential's layers. To nest a
  // single Sequential, use `append`.
  Sequential(std::initializer_list<Item> items);

  void append(const Item& item);  // adds a layer at the end

  // Replaces a layer with `item`. An optimizer that has the old layer's parameters then refuses to
  // step, until some optimizer has the new parameters. References to the old layer stay valid, so
  // that layer keeps its memory for as long as the Sequential lives.
  void replace(size_t index, const Item& item);

  // The layers, in order. [] throws for a ModuleOf.
  size_t size() const { return part_count(); }
  Module& operator[](size_t index) const { return part(index); }

  // A layer, downcast as in net.at<nn::Linear>(0).weight. Throws if it has another type.
  template <std::derived_from<ModuleBase> Part>
  Part& at(size_t index) const {
    return part_as<Part>(index);
  }

 protected:
  Tensor forward(const Tensor& x) override;
};

// Modules that are named "0", "1", ... like a Sequential's, for a `forward` of your own to call:
//
//   nn::ModuleList<Block>& blocks = add("blocks", nn::ModuleList<Block>());
//   for (Block& block : blocks) x = block(x, mask);
//
// A ModuleList<> takes any Module.
template <std::derived_from<ModuleBase> Part = Module>
class ModuleList : public ModuleBase {
 public:
  // For a range-for loop.
  struct Iterator {
    // Dereference, increment and comparison.
    Part& operator*() const { return (*list)[index]; }
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
    const ModuleList* list;
    size_t index;
  };

  // Adds a module at the end, and returns the list's own copy of it.
  template <class Item>
    requires std::derived_from<std::decay_t<Item>, Part>
  std::decay_t<Item>& append(Item&& item) {
    return add(std::to_string(size()), std::forward<Item>(item));
  }

  // The modules, in the order in which they were added.
  size_t size() const { return part_count(); }
  Part& operator[](size_t index) const { return part_as<Part>(index); }
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size()}; }
};

}  // namespace wick::nn
