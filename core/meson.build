core_public = include_directories('include')
public_headers += core_public
core_dep = declare_dependency(include_directories: [core_public, '.'], dependencies: fmt)

parts += static_library('wick-core',
  'backend.cpp', 'caching_allocator.cpp', 'context.cpp', 'device.cpp', 'device_names.cpp',
  'dims.cpp', 'dtype.cpp',
  'encoding.cpp', 'failure.cpp', 'instruction.cpp', 'layout.cpp', 'pool.cpp', 'program.cpp',
  'signature.cpp', 'storage.cpp', 'strided_loop.cpp', 'thread_count.cpp',
  'trace.cpp', 'validate.cpp', 'workspace.cpp', 'window.cpp',
  dependencies: core_dep)
