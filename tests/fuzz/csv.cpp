// Fuzzes the CSV reader and the encoder. Each column is asked for in every way, and no number may
// be NaN but for a gap.
#include <cmath>

#include "fuzz.hpp"

using namespace wick;

namespace {

// A bad cell fails only its own column. ValueError is for a target of one class, or huge numbers.
void unless_refused(const auto& read) {
  try {
    read();
  } catch (const FileError&) {
  } catch (const ValueError&) {
  }
}

void read_dates(const data::Table& table, const std::string& name) {
  const std::vector<double> days = table.dates(name, true);
  const std::vector<bool> gaps = table.gaps(name);
  for (size_t row = 0; row < days.size(); ++row) fuzz::require(std::isnan(days[row]) == gaps[row]);
}

// It is fitted to every other row, so that the rest may hold what it never saw.
void encode(const data::Table& table, const std::string& name) {
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < table.rows(); row += 2) rows.push_back(row);
  const auto encoder = data::Encoder::fit(table.select(rows), {name});
  data::Encoder loaded;
  loaded.load_state_dict(encoder.state_dict());
  const data::Encoded x = encoder(table);
  fuzz::require(equal(x.numbers, loaded(table).numbers));  // which a NaN would fail
  fuzz::require((x.categories < loaded.categories()).all().item<bool>());
}

void read_columns(const data::Table& table) {
  for (const std::string& name : table.columns()) {
    unless_refused([&] { read_dates(table, name); });
    unless_refused([&] { encode(table, name); });
    unless_refused([&] { data::read_target(table, name); });
    try {
      fuzz::require(std::ssize(table.text(name)) == table.rows());
      fuzz::require(!data::to_csv({{name, table.text(name)}}).empty());
      const bool is_text = table.is_text(name);
      fuzz::require(table.labels(name).indices.numel() == table.rows());
      fuzz::require(table.numbers({name}).isfinite().all().item<bool>());
      fuzz::require(!is_text);
    } catch (const FileError&) {
      // a bad cell fails only its own column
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
