// What the copies of a module share: its mode, and its branch of the model's tree.
#pragma once

#include <deque>
#include <wick/module.hpp>

namespace wick::detail {

struct ModuleState {
  enum class Role : std::uint8_t { parameter, buffer };
  struct Slot {
    std::string name;
    Tensor value;
    Role role;
  };

  // Access to the private members of a module, for the rest of this folder.
  static ModuleState& of(const nn::ModuleBase& module) { return *module.state_; }
  static Tensor call(nn::ModuleBase& module, const Tensor& x) {
    return module.call_with_one_tensor(x);
  }

  void require_unused_name(const std::string& name) const;
  Tensor& add_tensor(const std::string& name, Tensor value, Role role);
  void become_parent_of(nn::ModuleBase& part,
                        const std::string& name) const;  // before `parts` has it
  nn::ModuleBase& part(size_t index) const;              // throws if there is none
  bool has_part(const std::function<bool(const nn::ModuleBase&)>& matches) const;  // at any depth

  // The tensors of the whole branch, by their paths. With no role, parameters and buffers both.
  // `all` lists a tied tensor under each of its names, and `distinct` under the first.
  std::vector<Parameter> all(std::optional<Role> role = {}) const;
  std::vector<Parameter> distinct(std::optional<Role> role = {}) const;

  bool training = true;
  int parents = 0;         // how many modules it has been added to
  std::deque<Slot> slots;  // a deque never moves its elements, so references to them last
  std::vector<std::pair<std::string, std::shared_ptr<nn::ModuleBase>>> parts;
  std::vector<std::shared_ptr<nn::ModuleBase>> replaced_parts;  // so references to them last
};

}  // namespace wick::detail
