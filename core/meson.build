core_public = include_directories('include')
public_headers += core_public
core_dep = declare_dependency(include_directories: [core_public, '.'], dependencies: [fmt, threads])

parts += {'core': {'dependencies': core_dep, 'sources': files(
  'backend.cpp', 'bytecode.cpp', 'caching_allocator.cpp', 'context.cpp', 'device.cpp', 'dims.cpp',
  'dtype.cpp', 'encoding.cpp', 'failure.cpp', 'instruction.cpp', 'layout.cpp',
  'opcodes/signature.cpp', 'opcodes/validate.cpp', 'opcodes/window.cpp', 'pool.cpp', 'program.cpp',
  'storage.cpp', 'strided_loop.cpp', 'trace.cpp')}}

# A part of its own, to keep the system's headers and their macros out of the others.
parts += {'system': {'dependencies': core_dep, 'cpp_args': at_most_o1,
                     'sources': files(is_windows ? 'system/windows.cpp' : 'system/posix.cpp')}}

# A separate object, since a linker takes an object whole, and this one needs the remote backend.
parts += {'device-names': {'dependencies': core_dep, 'sources': files('device_names.cpp')}}
