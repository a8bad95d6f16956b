// wick-conformance DIR [--device D] [--compile | --freeze | --export] [--part I/N] [--one-in N]:
// runs every case in every .jsonl file under DIR. With --part, only every N-th file from the I-th
// on, so N processes can share the work. With --one-in, only a seeded sample of the cases.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <wick/wick.hpp>

#include "case.hpp"

namespace {

namespace fs = std::filesystem;
using wick::conformance::Mode;

std::string contents_of(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

struct Part {
  int number = 1;
  int count = 1;
  unsigned one_in = 1;
};

int run(const fs::path& directory, Mode mode, Part part) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(directory)) {
    if (entry.path().extension() == ".jsonl") files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());

  std::mt19937 random(0);
  int passed = 0;
  int failed = 0;
  for (size_t i = part.number - 1; i < files.size(); i += part.count) {
    const fs::path& file = files[i];
    const std::string data = contents_of(fs::path(file).replace_extension(".bin"));
    std::ifstream lines(file);
    for (std::string line; std::getline(lines, line);) {
      if (line.find_first_not_of(" \r") == std::string::npos) continue;
      if (random() % part.one_in != 0) continue;
      const auto failure = wick::conformance::run_case(line, data, mode);
      if (failure) std::cout << "FAILED " << *failure << '\n';
      ++(failure ? failed : passed);
    }
  }
  // With more parts than files, the last parts are rightly empty.
  const bool lacks_cases =
      passed + failed == 0 && (part.number == 1 || part.number <= std::ssize(files));
  if (lacks_cases) std::cout << "there are no cases under " << directory << '\n';
  for (const auto& [op, count] : wick::conformance::refused_by_freeze) {
    std::cout << "refused " << count << " cases of " << op << '\n';
  }
  std::cout << passed << " passed, " << failed << " failed\n";
  return failed == 0 && !lacks_cases ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  std::string directory;
  Mode mode = Mode::eager;
  Part part;
  bool understood = true;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    if (argument == "--compile") {
      mode = Mode::compiled;
    } else if (argument == "--freeze") {
      mode = Mode::frozen;
    } else if (argument == "--export") {
      mode = Mode::exported;
    } else if (argument == "--one-in" && i + 1 < argc) {
      part.one_in = std::max(1, std::stoi(argv[++i]));
    } else if (argument == "--device" && i + 1 < argc) {
      wick::set_current_device(wick::Device::parse(argv[++i]));
    } else if (argument == "--part" && i + 1 < argc) {
      char slash = 0;
      std::istringstream(argv[++i]) >> part.number >> slash >> part.count;
      understood = understood && slash == '/' && part.number >= 1 && part.number <= part.count;
    } else {
      understood = understood && directory.empty() && !argument.starts_with('-');
      directory = argument;
    }
  }
  if (!understood || directory.empty())
    throw std::runtime_error(
        "usage: wick-conformance DIR [--device D] [--compile | --freeze | --export] [--part I/N] "
        "[--one-in N]");
  wick::detail::modes.validate = true;
  return run(directory, mode, part);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
