// Learns one column of a table from the others, and predicts it for new rows.
//
//   csv_mlp examples/data/penguins.csv --target species --save penguins.safetensors
//   csv_mlp new_birds.csv --load penguins.safetensors --output predictions.csv
//
// The rows are split three ways. The training set fits the weights. The validation set says when to
// stop, since a network that trains too long overfits: it learns the noise. The test set decides
// nothing, so its score estimates the score on new rows. csv_mlp.hpp has the model, and
// <wick/encoder.hpp> makes its inputs.
#include "csv_mlp.hpp"

#include <CLI/CLI.hpp>
#include <cmath>
#include <iomanip>
#include <ranges>
#include <set>

using namespace wick;
using namespace csv_mlp;

namespace {

struct Flags {
  data::CsvOptions csv;
  std::string file, target, task, device = "cpu", save, plot, load, output;
  std::vector<std::string> ignore, keep, categories, numbers;
  int64_t hidden = 64, epochs = 500, patience = 60;
  std::optional<int64_t> batch_size;
  double lr = 5e-3;
  uint64_t seed = 0;
  bool random_split = false, eager = false;
};

// Prints a message. Where the library suggests an option, such as .no_header, this substitutes the
// command-line flag, --no-header.
void say(std::string message) {
  for (std::string option :
       {"separator", "decimal", "header_line", "no_header", "row_names", "keep_labels", "keep",
        "summary_rows", "skip_empty_rows", "day_first", "latest_year", "categories", "numbers"}) {
    const std::string member = " ." + option;
    std::ranges::replace(option, '_', '-');
    for (size_t at; (at = message.find(member)) != message.npos;)
      message.replace(at, member.size(), " --" + option);
  }
  std::cerr << "csv_mlp: " << message << '\n';
}

// Calls `read`, and appends `hint` to any FileError that it throws.
auto with_hint(const std::string& hint, const auto& read) try {
  return read();
} catch (const FileError& error) {
  throw FileError(error.what() + (" " + hint));
}

// Early stopping: trains until the validation loss stops falling, and keeps the best weights.
void fit(Model& model, const data::Encoded& x, const data::Dataset& train,
         const data::Dataset& validation, const Flags& flags) {
  const int64_t batch_size = flags.batch_size.value_or(std::max<int64_t>(64, train.size() / 100));
  const data::Batches batches = train.batches(batch_size, {.shuffle = true});
  // Weight decay regularizes by favouring small weights. The more data, the less of it is needed.
  const double decay = 2 / static_cast<double>(batches.size());
  optim::AdamW adam(model.parameters(), {.lr = flags.lr, .weight_decay = decay});
  const auto step = [&](const Tensor& rows, const Tensor& y) {
    adam.zero_grad();
    Tensor loss = model.loss(model(x.rows(rows)), y);
    loss.backward();
    adam.step();
    return loss;
  };
  const auto compiled_step = compile(step);

  data::Curve training("training"), validating("validation");
  StateDict best;
  double best_loss = HUGE_VAL;
  int best_epoch = 0;
  auto epochs = data::progress(std::views::iota(1, int(flags.epochs) + 1), {.label = "epoch"});
  for (const int epoch : epochs) {
    for (auto [rows, y] : batches)
      training.add(flags.eager ? step(rows, y) : compiled_step(rows, y));
    const Tensor loss = model.loss(model.scores(x.rows(validation.x)), validation.y);
    validating.add(loss);
    epochs.show("validation loss", loss);
    if (loss.item<double>() < best_loss || best.empty()) {
      best_loss = loss.item<double>();
      best_epoch = epoch;
      for (const Parameter& p : model.parameters()) best.set(p.name, p.detach().clone());
    }
    if (epoch - best_epoch >= flags.patience) break;
  }
  for (const Parameter& p : model.parameters()) p.detach().copy_(best[p.name]);
  std::cout << "best epoch " << best_epoch << " of " << validating.steps() << '\n';
  if (flags.plot.empty()) return;
  data::save_svg(flags.plot, {training, {validating, batches.size()}}, {"loss on " + model.target});
}

// A score means little without a baseline: the score of a prediction that ignores every column.
void report(const Model& model, const Tensor& predicted, const Tensor& y, const Tensor& train_y) {
  const auto mean = [](const Tensor& x) { return x.to(DType::float64).mean().item<double>(); };
  if (model.classifies()) {
    const Tensor counts =
        zeros({std::ssize(model.classes)}).index_add(0, train_y, ones(train_y.shape()));
    std::cout << data::confusion_matrix(y, predicted, model.classes)
              << (predicted == y).sum().item<int64_t>() << " of " << y.size(0)
              << " test rows right\n"
              << std::fixed << std::setprecision(4) << "baseline accuracy "
              << mean(y == counts.argmax()) << ", from the commonest class\n"
              << "test accuracy " << mean(predicted == y) << '\n';
    return;
  }
  // R2 is the fraction of the variance that the model explains. It is undefined if y is constant.
  const auto error = [&](const Tensor& guess) { return mean((guess - y).square()); };
  std::cout << "baseline RMSE " << std::sqrt(error(train_y.mean())) << ", from the mean\n"
            << "test RMSE " << std::sqrt(error(predicted)) << '\n'
            << std::fixed << std::setprecision(4);
  if (error(y.mean()) > 0)
    std::cout << "test R2 " << 1 - error(predicted) / error(y.mean()) << '\n';
}

void learn(const data::Table& file, const Flags& flags) {
  const std::string& target = file.column(flags.target);
  const auto classify = flags.task.empty() ? std::nullopt : std::optional(flags.task == "classify");
  const auto [table, y, classes, notes] =
      with_hint("If the target is labels, add --task classify.",
                [&] { return data::read_target(file, target, classify); });
  std::ranges::for_each(notes, say);

  // These datasets hold row indices as their x. If there are too few rows to hold some out for
  // validation, the training set is the validation set too.
  const data::Dataset all{arange(table.rows()), y};
  const auto [rest, test] = flags.random_split ? all.split(0.2) : all.split_every(5);
  const auto [train, validation] = rest.size() < 25 ? data::Split{rest, rest} : rest.split(0.2);

  std::vector<std::string> names = table.columns();
  std::erase(names, target);
  for (const std::string& name : flags.ignore) std::erase(names, table.column(name));
  const data::Table known = table.select(train.x.to_vector<int64_t>());
  const char* hint = "To do without a column, name it in --ignore.";
  const auto encoder = with_hint(hint, [&] {
    return data::Encoder::fit(known, names, flags.keep, flags.categories, flags.numbers);
  });
  const data::Encoded x = with_hint(hint, [&, &rows = table] { return encoder(rows); });
  std::ranges::for_each(encoder.notes(), say);
  say(hint);
  std::ranges::for_each(x.notes, say);
  if (encoder.features().empty())
    throw ValueError(flags.file + ": no column is left to learn from.");

  Model model{target, classes, encoder, flags.hidden};
  if (!model.classifies()) model.output = data::Standardizer::fit(train.y);
  std::cout << train.size() << " training, " << rest.size() - train.size() << " validation and "
            << test.size() << " test rows, " << encoder.features().size() << " features, "
            << (model.classifies() ? std::to_string(classes.size()) + " classes\n"
                                   : "regression\n");
  if (model.classifies()) {
    const std::vector<int64_t> seen = train.y.to_vector<int64_t>();
    if (std::set(seen.begin(), seen.end()).size() < classes.size()) {
      say("a class has no training row. Check the labels' spelling, or try --random-split.");
    }
  }
  fit(model, x, train, validation, flags);
  report(model, model.predict(x.rows(test.x)), test.y, train.y);
  if (!flags.save.empty()) save_safetensors(flags.save, model.state_dict());
}

// Writes the table with one more column, which holds the predictions.
void predict(const data::Table& table, const Flags& flags) {
  Model model = load_model(flags.load);
  const data::Encoded x = model.encoder(table);
  std::ranges::for_each(x.notes, say);
  const Tensor predicted = model.predict(x);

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

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Learns one column of a CSV file from the others, or predicts it for new rows.");
  app.option_defaults()->always_capture_default();
  app.add_option("file", flags.file, "The table")->required();
  auto* target = app.add_option("--target", flags.target, "The column to learn");
  app.add_option("--ignore", flags.ignore, "Columns not to learn from")->default_str("");
  app.add_option("--keep", flags.keep, "Columns to learn from, though they look like ids")
      ->default_str("");
  app.add_option("--categories", flags.categories, "Columns to read as categories, such as codes")
      ->default_str("");
  app.add_option("--numbers", flags.numbers, "Columns to read as numbers")->default_str("");
  app.add_option("--task", flags.task, "By default, it follows from the target's values")
      ->check(CLI::IsMember({"classify", "regress"}));
  app.add_flag("--random-split", flags.random_split, "Test on a random fifth, not every fifth row");
  app.add_option("--hidden", flags.hidden, "Units in the hidden layer")
      ->check(CLI::Range(1, 65'536));
  app.add_option("--epochs", flags.epochs, "The most passes over the rows")
      ->check(CLI::Range(1, 100'000'000));
  app.add_option("--patience", flags.patience, "Stop this many epochs after the best")
      ->check(CLI::PositiveNumber);
  app.add_option("--batch-size", flags.batch_size,
                 "Rows in a step; by default, 1% and at least 64");
  app.add_option("--lr", flags.lr, "Adam's learning rate");
  app.add_option("--seed", flags.seed, "For the first weights and every random choice");
  app.add_option("--device", flags.device, "cpu, cuda or cuda:N");
  app.add_flag("--eager", flags.eager, "Run the step op by op, without wick::compile");
  app.add_option("--save", flags.save, "Save the model (safetensors)")->needs(target);
  app.add_option("--plot", flags.plot, "Save the loss curves (SVG)")->needs(target);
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
  app.add_option("--decimal", flags.csv.decimal, "The decimal mark, . or ,; likewise");
  app.add_option("--header-line", flags.csv.header_line, "The line with the names; likewise");
  app.add_option("--day-first", flags.csv.day_first, "true if 3/9/24 is in September; likewise");
  app.add_option("--latest-year", flags.csv.latest_year, "With 2020, the year 55 is 1955");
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
  app.add_option("--keep-label,--keep-labels", flags.csv.keep_labels,
                 "Real classes that look missing, such as NA")
      ->default_str("");
  CLI11_PARSE(app, argc, argv);

  try {
    run(flags);
  } catch (const std::exception& error) {
    say(error.what());
    return 1;
  }
}
