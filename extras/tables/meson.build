tables_public = include_directories('include')
public_headers += tables_public
tables_dep = declare_dependency(include_directories: tables_public, dependencies: data_dep)

# libc++ has std::from_chars for a double only from version 20 on, and macOS only from 26 on.
reads_doubles = cpp.links('''#include <charconv>
  int main(int, char** words) { double x; std::from_chars(*words, *words, x); }''',
  args: '-std=c++20', name: 'from_chars for a double')
libcsv = cpp.find_library('csv', required: get_option('tables').require(reads_doubles))
if not libcsv.found()
  left_out += {'tables': 'the option tables, libcsv, and from_chars for a double'}
  parts += {'tables': {'dependencies': tables_dep, 'sources': files('absent.cpp')}}
  subdir_done()
endif

links += libcsv
parts += {'tables': {'dependencies': [tables_dep, libcsv], 'cpp_args': at_most_o2, 'sources': files(
  'cell.cpp', 'column_kind.cpp', 'confusion.cpp', 'csv_cells.cpp', 'date.cpp', 'decimal.cpp',
  'encoder.cpp', 'header.cpp', 'save_csv.cpp', 'spaces.cpp', 'summary_rows.cpp', 'table.cpp',
  'target.cpp')}}
