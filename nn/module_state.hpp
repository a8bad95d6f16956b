// What the copies of a module share: its mode, and its subtree of the model.
#pragma once

#include <atomic>
#include <deque>
#include <wick/module.hpp>

namespace wick::detail {

void require_parameter(const Tensor& x, const std::string& name);  // throws if x cannot be trained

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
                        const std::string& name) const;  // call before adding to `parts`
  void leave_parent();                                   // call after removal from `parts`
  nn::ModuleBase& part(size_t index) const;              // throws if there is none
  bool has_part(const std::function<bool(const nn::ModuleBase&)>& matches) const;  // at any depth

  // The tensors of the whole subtree, named by their paths. With no role, both parameters and
  // buffers. `all` lists a tied tensor under each of its names, and `distinct` under the first.
  std::vector<Parameter> all(std::optional<Role> role = {}) const;
  std::vector<Parameter> distinct(std::optional<Role> role = {}) const;

  // These let an optimizer notice that a parameter has been replaced or added
  // (replaced_parameters.cpp).
  void watch(const Slot& slot) const;
  void take_place_of(const ModuleState& old) const;  // this module replaces `old`
  void watch_added_part(
      const ModuleState& part) const;  // `part` is about to be added to this module

  // The path from `caller`, which may be null, down to `module`, such as "blocks.0".
  static std::string path(const nn::ModuleBase* caller, const nn::ModuleBase& module);

  // The module that this one was last added to, and its name there.
  std::weak_ptr<const ModuleState> parent;
  std::string name_in_parent;

  mutable std::atomic<bool> parameters_were_listed = false;  // perhaps for an optimizer
  bool training = true;
  int parents = 0;         // how many modules it has been added to
  std::deque<Slot> slots;  // a deque never moves its elements, so references stay valid
  std::vector<std::pair<std::string, std::shared_ptr<nn::ModuleBase>>> parts;
  std::vector<std::shared_ptr<nn::ModuleBase>> replaced_parts;  // so references stay valid
};

}  // namespace wick::detail
