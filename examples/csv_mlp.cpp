// Learns one column of a table from the others, and predicts it for new rows.
//
//   csv_mlp examples/data/penguins.csv --target species --save penguins.safetensors
//   csv_mlp new_birds.csv --load penguins.safetensors --output predictions.csv
//
// Every fifth row is held out to test the model. csv_mlp.hpp has the model and how it is saved.
#include "csv_mlp.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <map>
#include <ranges>
#include <set>
#include <wick/wick.hpp>

using namespace wick;
using namespace csv_mlp;

namespace {

constexpr size_t kMaxClasses = 1000;

struct Flags {
  std::string file;
  data::CsvOptions csv;
  std::string target;
  std::vector<std::string> ignore;
  std::string task;
  bool random_split = false;
  int64_t hidden = 16;
  int64_t epochs = 100;
  int64_t batch_size = 512;
  double lr = 1e-2;
  uint64_t seed = 0;
  std::string device = "cpu";
  bool eager = false;
  std::string save;
  std::string plot;
  std::string load;
  std::string output;
};

// The columns that are not text, but for the target and the ignored ones. They are sorted, so
// that their order in the file does not change the result.
std::vector<std::string> choose_features(const data::Table& table, const Flags& flags) {
  std::set<std::string> left_out{table.column(flags.target)};
  for (const std::string& name : flags.ignore) left_out.insert(table.column(name));

  std::vector<std::string> features;
  for (const std::string& name : table.columns()) {
    if (left_out.contains(name)) continue;
    if (table.is_text(name)) {
      std::cerr << "csv_mlp: leaving out " << std::quoted(name) << ", which is text.\n";
      continue;
    }
    // A shuffled index looks like any measurement, but may give away the order of a sorted target.
    if (name == "column 1" && !flags.csv.no_header) {
      std::cerr << "csv_mlp: learning from \"column 1\". If it numbers the rows, --ignore it.\n";
    }
    features.push_back(name);
  }
  if (features.empty()) throw ValueError(flags.file + ": no column is left to learn from.");
  std::ranges::sort(features, {}, [](const std::string& name) { return CLI::ignore_case(name); });
  return features;
}

Tensor read_features(const data::Table& table, const std::vector<std::string>& features) {
  try {
    return table.numbers(features, kDoubles);
  } catch (const FileError& error) {
    throw FileError(error.what() + std::string(" To do without a column, name it in --ignore."));
  }
}

// As labels, 1 and 1.0 are two classes. Where the numbers alone suggested classes, that is a slip.
void require_one_spelling(const std::vector<double>& values, const std::vector<std::string>& text) {
  std::map<double, std::string> spellings;
  for (size_t row = 0; row < values.size(); ++row) {
    const std::string& first = spellings.try_emplace(values[row], text[row]).first->second;
    if (first == text[row]) continue;
    throw FileError("the target has both " + first + " and, in row " + std::to_string(row + 1) +
                    " of the data, " + text[row] + ". If they are one class, spell them alike.");
  }
}

// Text is a class, and so are a few whole numbers that repeat, such as 0 and 1.
bool looks_like_classes(const data::Table& table, const std::string& target) {
  if (table.is_text(target)) return true;
  try {
    const std::vector<double> values = table.numbers({target}, kDoubles).to_vector<double>();
    const std::set<double> distinct(values.begin(), values.end());
    const bool are_classes =
        distinct.size() <= std::min<size_t>(10, values.size() / 2) &&
        std::ranges::all_of(distinct, [](double value) { return value == std::floor(value); });
    if (are_classes) require_one_spelling(values, table.text(target));
    return are_classes;
  } catch (const FileError& error) {
    throw FileError(error.what() + std::string(" If the target is labels, add --task classify."));
  }
}

// "Oak" and "oak" may well be two classes, and so may a label on one row, but a slip is likelier.
void warn_of_misspelt_labels(const Tensor& y, const std::vector<std::string>& classes) {
  std::vector<int64_t> rows(classes.size());
  for (const int64_t index : y.to_vector<int64_t>()) ++rows[index];
  std::set<std::string> seen;
  for (size_t i = 0; i < classes.size(); ++i) {
    const bool has_twin = !seen.insert(CLI::ignore_case(classes[i])).second;
    if (!has_twin && rows[i] > 1) continue;
    std::cerr << "csv_mlp: the class " << std::quoted(classes[i])
              << (has_twin ? " differs from another only in case" : " has only one row")
              << ". Check its spelling.\n";
  }
}

void fit(Model& model, const data::Dataset& raw, const Flags& flags) {
  model.inputs = data::Standardizer::fit(raw.x);
  if (!model.classifies()) model.output = data::Standardizer::fit(raw.y);
  const data::Dataset train{model.inputs(raw.x).to(DType::float32),
                            model.classifies() ? raw.y : model.output(raw.y).to(DType::float32)};

  optim::Adam adam(model.net.parameters(), {.lr = flags.lr});
  const auto step = [&](const Tensor& x, const Tensor& y) {
    adam.zero_grad();
    Tensor loss =
        model.classifies() ? nn::cross_entropy(model.net(x), y) : nn::mse_loss(model.net(x), y);
    loss.backward();
    adam.step();
    return loss;
  };
  const auto compiled_step = compile(step);

  data::Curve curve("loss on " + model.target);
  auto epochs =
      data::progress(std::views::iota(0, static_cast<int>(flags.epochs)), {.label = "epoch"});
  for ([[maybe_unused]] const int epoch : epochs) {
    for (auto [x, y] : train.batches(flags.batch_size, {.shuffle = true})) {
      const Tensor loss = flags.eager ? step(x, y) : compiled_step(x, y);
      epochs.show("loss", loss);
      curve.add(loss);
    }
  }
  if (!flags.plot.empty()) curve.save_svg(flags.plot);
}

void report(Model& model, const data::Dataset& test) {
  const Tensor predicted = model.predict(test.x);
  if (model.classifies()) {
    const auto right = (predicted == test.y).sum().item<double>();
    std::cout << static_cast<int64_t>(right) << " of " << test.size() << " test rows right\n"
              << "test accuracy " << std::fixed << std::setprecision(4)
              << right / static_cast<double>(test.size()) << '\n';
    return;
  }
  // R2 is the share of the variance that the model explains. With no variance there is none.
  const auto error = (predicted - test.y).square().mean().item<double>();
  const auto variance = (test.y - test.y.mean()).square().mean().item<double>();
  std::cout << "test RMSE " << std::sqrt(error) << '\n';
  if (variance > 0)
    std::cout << "test R2 " << std::fixed << std::setprecision(4) << 1 - error / variance << '\n';
}

void learn(const data::Table& table, const Flags& flags) {
  const std::string& target = table.column(flags.target);
  const std::vector<std::string> features = choose_features(table, flags);
  const Tensor x = read_features(table, features);

  const bool classify =
      flags.task.empty() ? looks_like_classes(table, target) : flags.task == "classify";
  const auto [y, classes] =
      classify ? table.labels(target) : data::Labels{table.numbers({target}, kDoubles), {}};
  if (classify && (classes.size() < 2 || classes.size() > kMaxClasses)) {
    throw ValueError("classifying needs 2 to " + std::to_string(kMaxClasses) + " classes, and \"" +
                     target + "\" has " + std::to_string(classes.size()) + ".");
  }

  const data::Dataset all{x, y};
  const auto [train, test] = flags.random_split ? all.split(0.2) : all.split_every(5);
  std::cout << train.size() << " training and " << test.size() << " test rows, " << features.size()
            << " features, "
            << (classify ? std::to_string(classes.size()) + " classes" : "regression") << '\n';
  if (classify) {
    warn_of_misspelt_labels(y, classes);
    const std::vector<int64_t> seen = train.y.to_vector<int64_t>();
    if (std::set(seen.begin(), seen.end()).size() < classes.size()) {
      std::cerr << "csv_mlp: a class is in the test rows only, and cannot be learned. Check the "
                   "labels' spelling, or try --random-split.\n";
    }
  }

  Model model(target, features, classes, flags.hidden);
  fit(model, train, flags);
  report(model, test);
  if (!flags.save.empty()) save_safetensors(flags.save, model.state_dict());
}

// Gives the table back with one more column.
void predict(const data::Table& table, const Flags& flags) {
  Model model = load_model(flags.load);
  const Tensor predicted = model.predict(table.numbers(model.features, kDoubles));

  std::vector<data::Column> columns;
  for (const std::string& name : table.columns()) columns.push_back({name, table.text(name)});
  if (model.classifies()) {
    std::vector<std::string> labels;
    for (const int64_t index : predicted.to_vector<int64_t>())
      labels.push_back(model.classes[index]);
    columns.push_back({"predicted_" + model.target, labels});
  } else {
    columns.push_back({"predicted_" + model.target, predicted.flatten()});
  }

  if (!flags.output.empty()) return data::save_csv(flags.output, columns);
  if (!(std::cout << data::to_csv(columns) << std::flush))
    throw FileError("cannot write the output.");
}

void run(const Flags& flags) {
  if (flags.target.empty() && flags.load.empty()) {
    throw ValueError("give --target COLUMN to train, or --load MODEL to predict.");
  }
  require_distinct_files({flags.file, flags.load, flags.save, flags.plot, flags.output});
  for (const std::string& path : {flags.save, flags.plot, flags.output}) {
    if (!path.empty()) require_writable(path);
  }
  manual_seed(flags.seed);
  const DeviceGuard guard(Device::parse(flags.device));
  const data::Table table = data::load_csv(flags.file, flags.csv);
  flags.load.empty() ? learn(table, flags) : predict(table, flags);
}

// The library's messages name a member of CsvOptions as the way out. This puts its flag there.
std::string with_flags(std::string message) {
  for (const auto& [option, flag] :
       std::map<std::string, std::string>{{" .separator", " --separator"},
                                          {" .decimal", " --decimal"},
                                          {" .header_line", " --header-line"},
                                          {" .no_header", " --no-header"},
                                          {" .row_names", " --row-names"},
                                          {" .keep_labels", " --keep-label"},
                                          {" .summary_rows", " --summary-rows"},
                                          {" .skip_empty_rows", " --skip-empty-rows"}}) {
    for (size_t at = message.find(option); at != message.npos; at = message.find(option)) {
      message.replace(at, option.size(), flag);
    }
  }
  return message;
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Learns one column of a CSV file from the others, or predicts it for new rows.");
  app.option_defaults()->always_capture_default();
  app.add_option("file", flags.file, "The table")->required();
  auto* target = app.add_option("--target", flags.target, "The column to learn");
  app.add_option("--ignore", flags.ignore, "Columns not to learn from")->default_str("");
  app.add_option("--task", flags.task, "By default, it follows from the target's values")
      ->check(CLI::IsMember({"classify", "regress"}));
  app.add_flag("--random-split", flags.random_split, "Test on a random fifth, not every fifth row");
  app.add_option("--hidden", flags.hidden, "Units in the hidden layer")
      ->check(CLI::Range(1, 65'536));
  app.add_option("--epochs", flags.epochs, "Passes over the rows")
      ->check(CLI::Range(1, 100'000'000));
  app.add_option("--batch-size", flags.batch_size, "Rows in a step");
  app.add_option("--lr", flags.lr, "Adam's learning rate");
  app.add_option("--seed", flags.seed, "For the first weights and the shuffling");
  app.add_option("--device", flags.device, "cpu, cuda or cuda:N");
  app.add_flag("--eager", flags.eager, "Run the step op by op, without wick::compile");
  app.add_option("--save", flags.save, "Save the model (safetensors)")->needs(target);
  app.add_option("--plot", flags.plot, "Save the loss curve (SVG)")->needs(target);
  auto* load = app.add_option("--load", flags.load, "Predict with a saved model")->excludes(target);
  app.add_option("--output", flags.output, "Save the predictions, instead of printing them")
      ->needs(load);
  app.add_option_function<std::string>(
         "--separator",
         [&](const std::string& name) {
           flags.csv.separator = name == "tab" ? '\t' : name == "space" ? ' ' : name[0];
         },
         "Between cells; by default, found from the file")
      ->check(CLI::IsMember({",", ";", "|", "tab", "space"}));
  app.add_option_function<std::string>(
         "--decimal", [&](const std::string& mark) { flags.csv.decimal = mark[0]; },
         "The decimal mark; likewise")
      ->check(CLI::IsMember({".", ","}));
  app.add_option_function<int64_t>(
      "--header-line", [&](int64_t line) { flags.csv.header_line = line; },
      "The line with the column names; likewise");
  app.add_flag("--no-header", flags.csv.no_header,
               "The first row is data; the columns are column_1, column_2, ...");
  app.add_flag("--row-names", flags.csv.row_names,
               "The header has no cell for the first column, as from R's write.table");
  app.add_flag("--skip-empty-rows", flags.csv.skip_empty_rows, "Leave out rows with no values");
  app.add_option_function<std::string>(
         "--summary-rows",
         [&](const std::string& choice) {
           flags.csv.summary_rows =
               choice == "skip" ? data::SummaryRows::skip : data::SummaryRows::keep;
         },
         "What to do with a row such as Total; by default, stop")
      ->check(CLI::IsMember({"skip", "keep"}));
  app.add_option("--keep-label", flags.csv.keep_labels,
                 "Real classes that look missing, such as NA")
      ->default_str("");
  CLI11_PARSE(app, argc, argv);

  try {
    run(flags);
  } catch (const std::exception& error) {
    std::cerr << "csv_mlp: " << with_flags(error.what()) << '\n';
    return 1;
  }
}
