data_public = include_directories('include')
public_headers += data_public
data_dep = declare_dependency(include_directories: [data_public, '.'], dependencies: ops_dep)

parts += {'data': {'dependencies': [data_dep, json, zlib, threads], 'cpp_args': at_most_o1, 'sources': files(
  'batches.cpp', 'bytes.cpp', 'checkpoint.cpp', 'dataset.cpp', 'fashion_mnist.cpp', 'file.cpp',
  'idx.cpp', 'job.cpp', 'npy.cpp', 'prefetcher.cpp', 'progress.cpp', 'safetensors.cpp',
  'standardizer.cpp', 'text.cpp')}}
