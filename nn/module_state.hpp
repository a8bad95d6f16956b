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

  static ModuleState& of(const nn::Module& module) { return *module.state_; }

  void require_free(const std::string& name) const;
  Tensor& add_tensor(const std::string& name, Tensor value, Role role);
  void adopt(nn::Module& part, const std::string& name) const;  // readies it to go in `parts`
  bool has_part(const std::function<bool(const nn::Module&)>& matches) const;  // at any depth

  // The tensors of the whole branch, by their paths. With no role, parameters and buffers both.
  // `all` lists a tied tensor under each of its names, and `distinct` under the first.
  std::vector<Parameter> all(std::optional<Role> role = {}) const;
  std::vector<Parameter> distinct(std::optional<Role> role = {}) const;

  bool training = true;
  bool is_added = false;   // to some other module
  std::deque<Slot> slots;  // a deque never moves its elements, so references to them last
  std::vector<std::pair<std::string, std::shared_ptr<nn::Module>>> parts;
};

}  // namespace wick::detail
