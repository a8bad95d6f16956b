data_public = include_directories('include')
public_headers += data_public

zlib = dependency('zlib', include_type: 'system')
libcsv = cpp.find_library('csv', has_headers: 'csv.h')
links += [zlib, libcsv]

parts += static_library('wick-data',
  'bytes.cpp', 'cell.cpp', 'checkpoint.cpp', 'curve.cpp', 'curve_chart.cpp', 'curve_svg.cpp',
  'axis.cpp', 'dataset.cpp',
  'decimal.cpp', 'fashion_mnist.cpp', 'file.cpp', 'grid.cpp', 'header.cpp', 'idx.cpp', 'job.cpp',
  'npy.cpp', 'progress.cpp', 'safetensors.cpp', 'save_csv.cpp', 'table.cpp', 'text.cpp',
  'totals.cpp',
  'column_kind.cpp', 'confusion.cpp', 'date.cpp', 'encoder.cpp', 'target.cpp',
  include_directories: data_public, dependencies: [ops_dep, json, zlib, libcsv, threads])
