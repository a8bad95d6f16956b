// Compiles and runs what export_c wrote, through a small C program that reads the inputs from a
// file and writes the outputs to another.
//
// WICK_TEST_CC replaces the compiler and its flags, and WICK_TEST_RUNNER goes before the program's
// name. tests/other_systems sets those to run the same tests on other machines.
#pragma once

#include <fmt/format.h>

#include <optional>
#include <wick/wick.hpp>

#include "scratch.hpp"

namespace wick::testing {

struct ExportedRun {
  std::string file = "model.c";
  std::string name = "model";
  int state = -1;  // the input whose memory the last output shares
  int calls = 1;
};

// `outputs` gives only shapes and dtypes. Returns nothing if the model returned false. Each array
// is a heap block of just its size, so AddressSanitizer sees any overrun.
inline std::optional<std::vector<Tensor>> run_exported(const Scratch& scratch,
                                                       const std::vector<Tensor>& inputs,
                                                       const std::vector<Tensor>& outputs,
                                                       const ExportedRun& how = {}) {
  const auto bytes_in = [](const Tensor& x) { return x.numel() * size_of(x.dtype()); };
  std::string given;
  std::string before;
  std::string arguments;
  std::string after;
  for (size_t i = 0; i < inputs.size() + outputs.size(); ++i) {
    const bool is_input = i < inputs.size();
    const Tensor& x = is_input ? inputs[i] : outputs[i - inputs.size()];
    const std::string array = "x[" + std::to_string(i) + "]";
    const std::string size = std::to_string(bytes_in(x));
    const bool is_state = how.state >= 0 && i + 1 == inputs.size() + outputs.size();
    before += is_state ? fmt::format("{} = x[{}];", array, how.state)
                       : fmt::format("{} = malloc({});", array, size);
    (is_input ? before : after) += fmt::format("if ({0}({1}, 1, {2}, file) != {2}) return 2;\n",
                                               is_input ? "fread" : "fwrite", array, size);
    arguments += array + ", ";
    if (!is_input) continue;
    given.resize(given.size() + bytes_in(x));
    x.read(given.data() + given.size() - bytes_in(x), x.dtype());
  }
  scratch.write("inputs", given);
  scratch.write("unit.c", scratch.read(how.file));
  scratch.write(
      "main.c",
      "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"
      "#include \"unit.c\"\nvoid* x[64];\n" +
          how.name +
          "_scratch* scratch;\n"
          "int main(void) {\nFILE* file = fopen(\"inputs\", \"rb\");\nbool is_sound = true;\n" +
          before +
          "scratch = memset(malloc(sizeof *scratch), 0xff, sizeof *scratch);\n"
          "for (int i = 0; i < " +
          std::to_string(how.calls) + "; ++i) is_sound = " + how.name + "_run(" + arguments +
          "scratch);\nfclose(file);\nfile = fopen(\"outputs\", \"wb\");\n"
          "if (is_sound) {" +
          after + "}\nfputc(is_sound, file);\nreturn fclose(file);\n}\n");

  const auto setting = [](const char* variable, const char* otherwise) {
    return std::string(std::getenv(variable) != nullptr ? std::getenv(variable) : otherwise);
  };
  const std::string command =
      "cd " + scratch.folder() + " && (" +
      setting("WICK_TEST_CC",
              "cc -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all") +
      " -std=c99 -pedantic -Wall -Wextra -Werror main.c -o main -lm && "
      "ASAN_OPTIONS=detect_leaks=0 " +
      setting("WICK_TEST_RUNNER", "") + " ./main) >log 2>&1";
  if (std::system(command.c_str()) != 0)
    throw std::runtime_error(scratch.read("log").substr(0, 2000));

  const std::string got = scratch.read("outputs");
  if (got.back() == 0) return std::nullopt;
  std::vector<Tensor> results;
  const char* next = got.data();
  for (const Tensor& y : outputs) {
    results.push_back(from_host(next, y.numel(), y.dtype(), y.shape(), {.device = Device::cpu()}));
    next += bytes_in(y);
  }
  return results;
}

}  // namespace wick::testing
