data_public = include_directories('include')
public_headers += data_public

zlib = dependency('zlib', include_type: 'system')
libcsv = cpp.find_library('csv', has_headers: 'csv.h')
links += [zlib, libcsv]

# Each optional library is called from source files of its own. A program that is linked statically
# takes only the files that it uses, and so loads only their libraries.
libpng = dependency('libpng', version: '>=1.6.32', required: get_option('images'),
                    include_type: 'system')
libjpeg = dependency('libjpeg', required: get_option('images'), include_type: 'system')
has_images = libpng.found() and libjpeg.found()
summary('Images', has_images ? 'yes' : 'no: they need the option images, libpng and libjpeg')
libzip = dependency('libzip', version: '>=1.2', required: get_option('npz'), include_type: 'system')
summary('.npz', libzip.found() ? 'yes' : 'no: it needs the option npz and libzip')
codecs = has_images ? [libpng, libjpeg] : []
links += [codecs, libzip]

parts += static_library('wick-data',
  'axis.cpp', 'batches.cpp', 'bytes.cpp', 'cell.cpp', 'checkpoint.cpp', 'column_kind.cpp',
  'confusion.cpp', 'curve.cpp', 'curve_chart.cpp', 'curve_svg.cpp', 'dataset.cpp', 'date.cpp',
  'decimal.cpp', 'encoder.cpp', 'fashion_mnist.cpp', 'file.cpp', 'grid.cpp', 'header.cpp',
  'idx.cpp', 'image.cpp', 'image_folder.cpp', 'image_grid.cpp', 'job.cpp', 'npy.cpp',
  'prefetcher.cpp', 'progress.cpp', 'safetensors.cpp', 'save_csv.cpp', 'shards.cpp',
  'standardizer.cpp', 'table.cpp', 'target.cpp', 'text.cpp', 'totals.cpp',
  has_images ? ['jpeg.cpp', 'png.cpp'] : 'codecs_absent.cpp',
  libzip.found() ? ['npz.cpp', 'save_npz.cpp'] : 'npz_absent.cpp',
  include_directories: data_public,
  dependencies: [ops_dep, json, zlib, libcsv, codecs, libzip, threads])
