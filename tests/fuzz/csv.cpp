// Fuzzes the CSV reader. Each column is asked for in every way, and no number may be NaN.
#include "fuzz.hpp"

using namespace wick;

namespace {

void read_columns(const data::Table& table) {
  for (const std::string& name : table.columns()) {
    try {
      fuzz::require(std::ssize(table.text(name)) == table.rows());
      fuzz::require(!data::to_csv({{name, table.text(name)}}).empty());
      const bool is_text = table.is_text(name);
      fuzz::require(table.labels(name).indices.numel() == table.rows());
      fuzz::require(table.numbers({name}).isfinite().all().item<bool>());
      fuzz::require(!is_text);
    } catch (const FileError&) {
      // a bad cell spoils its own column only
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  fuzz::feed(bytes, size, [](const std::string& path) { read_columns(data::load_csv(path)); });
  fuzz::feed(bytes, size, [](const std::string& path) {
    read_columns(data::load_csv(path, {.no_header = true, .skip_empty_rows = true}));
  });
  fuzz::feed(bytes, size, [](const std::string& path) {
    read_columns(
        data::load_csv(path, {.summary_rows = data::SummaryRows::skip, .row_names = true}));
  });
  return fuzz::feed(bytes, size, [](const std::string& path) {
    read_columns(data::load_csv(path, {.separator = ';', .decimal = ',', .header_line = 2}));
  });
}
