// Encoder: from the columns of a Table to a network's inputs, the same way for every later table.
//
//   auto encoder = data::Encoder::fit(table.select(training_rows), {"age", "town", "joined"});
//   data::Encoded x = encoder(table);
//   Tensor hidden = linear(x.numbers) + embedding(x.categories).sum(1);
//
// A *gap* is a missing value. Each kind of column is encoded as follows:
//
//   a number, or True/False   one input, standardized; a gap gets the mean
//   a date                    the same, and a sine and a cosine each for the time of year, of the
//                             week and of the day, so that 31 December lies next to 1 January
//   any of these, with gaps   one more input that indicates a gap, which may itself be informative
//   a category                an index, for an nn::Embedding; each spelling of a gap is a category
//
// Summing embeddings equals applying a linear layer to one-hot columns, but a column of 50,000
// towns costs one index a row, not 50,000 numbers.
#pragma once

#include <wick/state_dict.hpp>
#include <wick/table.hpp>

namespace wick::data {

// Rows of a table, as a network takes them. Either tensor may have no columns.
struct Encoded {
  Encoded rows(const Tensor& index) const;  // a copy of the listed rows, without the notes

  Tensor numbers;                    // [rows, Encoder::numbers()] float32
  Tensor categories;                 // [rows, columns of categories] int64; 0 if never seen
  std::vector<std::string> notes{};  // sentences that count the gaps and the values never seen
};

// All that was learned about a table's columns: their kinds, means, deviations and categories.
class Encoder {
 public:
  // How a column is read.
  enum class Kind : std::uint8_t { number, boolean, date, category };

  // A column that is encoded.
  struct Feature {
    std::string name;
    Kind kind = Kind::number;
    bool marks_gaps = false;                // it has the extra input that indicates a gap
    std::optional<bool> day_first{};        // the training dates' order, for ambiguous new dates
    std::vector<std::string> categories{};  // sorted; gaps too, as they were spelt
    std::optional<int> latest_year{};       // as in the options of the training table
  };

  // Fit to the training rows only, so that nothing about the other rows leaks into the model. Of
  // the columns in `names`, it leaves out those that are empty or look like ids, and infers the
  // kind of the rest. The other three lists override those choices, and `notes` explains each one.
  using Names = std::vector<std::string>;
  static Encoder fit(const Table& table, const Names& names, const Names& keep = {},
                     const Names& categories = {}, const Names& numbers = {});

  // Encodes a table, on the current device. Columns are found by name. In a column of numbers or
  // dates, a malformed cell is a FileError. In other columns, it counts as an unseen value.
  Encoded operator()(const Table& table) const;

  const std::vector<Feature>& features() const { return features_; }  // sorted by name
  const std::vector<std::string>& notes() const { return notes_; }    // sentences on what `fit` did
  int64_t numbers() const { return std::ssize(mean_); }               // inputs for a linear layer
  int64_t categories() const;  // rows for an embedding: one for each category, and row 0

  // These save the encoder with a model, or as part of a Checkpoint. The notes are not saved.
  StateDict state_dict() const;
  void check_state_dict(const StateDict& state) const;
  void load_state_dict(const StateDict& state);

 private:
  std::vector<Feature> features_;
  std::vector<double> mean_;  // for each numeric input
  std::vector<double> scale_;
  std::vector<std::string> notes_;
};

// The target: the column that a model is to predict.
struct Target {
  Table table;                       // the rows that have a target
  Tensor y;                          // [rows] int64 into `classes`, or [rows, 1] float64
  std::vector<std::string> classes;  // 2 to 1,000, or none in regression
  std::vector<std::string> notes;    // sentences on rows left out, and on labels that look misspelt
};

// Reads the named column as classes or as numbers. By default, `Table::holds_classes` chooses.
Target read_target(const Table& table, const std::string& name, std::optional<bool> classify = {});

}  // namespace wick::data
