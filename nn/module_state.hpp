// What the copies of a module share: its mode, and its branch of the model's tree.
#pragma once

#include <deque>
#include <wick/module.hpp>

namespace wick::detail {

struct ModuleState : std::enable_shared_from_this<ModuleState> {
  enum class Role : std::uint8_t { parameter, buffer };
  struct Slot {
    std::string name;
    Tensor value;
    Role role;
    mutable const TensorImpl* listed = nullptr;  // what `value` was when it was last listed
  };

  // Access to the private members of a module, for the rest of this folder.
  static ModuleState& of(const nn::ModuleBase& module) { return *module.state_; }
  static Tensor call(nn::ModuleBase& module, const Tensor& x) {
    return module.call_with_one_tensor(x);
  }

  static std::string tree_of(const nn::ModuleBase& module);  // as it is printed

  void require_unused_name(const std::string& name) const;
  Tensor& add_tensor(const std::string& name, Tensor value, Role role);
  void become_parent_of(nn::ModuleBase& part,
                        const std::string& name) const;  // before `parts` has it
  void leave_parent();                                   // after `parts` has lost it
  nn::ModuleBase& part(size_t index) const;              // throws if there is none
  bool has_part(const std::function<bool(const nn::ModuleBase&)>& matches) const;  // at any depth

  // The tensors of the whole branch, by their paths. With no role, parameters and buffers both.
  // `all` lists a tied tensor under each of its names, and `distinct` under the first.
  std::vector<Parameter> all(std::optional<Role> role = {}) const;
  std::vector<Parameter> distinct(std::optional<Role> role = {}) const;

  // These let an optimizer notice that a parameter has been replaced (replaced_parameters.cpp).
  void watch(const Slot& slot) const;
  void succeed(const ModuleState& old) const;  // this module takes the place of `old`

  // The way from `caller`, which may be null, down to `module`, such as "blocks.0".
  static std::string path(const nn::ModuleBase* caller, const nn::ModuleBase& module);

  // Where it was last added.
  std::weak_ptr<const ModuleState> parent;
  std::string name_in_parent;

  bool training = true;
  int parents = 0;         // how many modules it has been added to
  std::deque<Slot> slots;  // a deque never moves its elements, so references to them last
  std::vector<std::pair<std::string, std::shared_ptr<nn::ModuleBase>>> parts;
  std::vector<std::shared_ptr<nn::ModuleBase>> replaced_parts;  // so references to them last
};

}  // namespace wick::detail
