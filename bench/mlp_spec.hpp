// An MLP workload, as run.py writes it: WIDTHS:BATCH:ACTIVATION:LOSS:OPTIMIZER:PRECISION, such as
// 784-256-10:128:relu:cross_entropy:adam:float32.
#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

inline constexpr int kBatches = 8;  // each step reads the next of these, already on the device

inline std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

struct MlpSpec {
  explicit MlpSpec(const std::string& text) {
    const std::vector<std::string> fields = split(text, ':');
    if (fields.size() != 6) throw std::invalid_argument("'" + text + "' is not a workload");
    for (const std::string& width : split(fields[0], '-')) widths.push_back(std::stoll(width));
    batch = std::stoll(fields[1]);
    activation = fields[2];
    is_regression = fields[3] == "mse";
    optimizer = fields[4];
    is_bfloat16 = fields[5] == "bfloat16";
  }

  std::vector<std::int64_t> widths;
  std::int64_t batch;
  std::string activation;  // relu, tanh, sigmoid or gelu
  bool is_regression;
  std::string optimizer;  // adam, sgd (with momentum) or rmsprop
  bool is_bfloat16;
};

}  // namespace bench
