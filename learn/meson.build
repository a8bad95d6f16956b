# The course's programs. `./run NAME` builds one, and `ninja course` all of them. Two are for this
# processor alone, so none is part of the ordinary build.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

native = cpp.get_supported_arguments('-march=native')
flags_of = {
  'scalar': [],
  'tensors': [],
  'matmul': native + ['-ffp-contract=fast', '-fno-tree-vectorize'],
  'compiler': native,
}
course = []
foreach name, flags : flags_of
  course += executable(name, name + '.cpp', cpp_args: flags, dependencies: threads,
                       build_by_default: false, override_options: ['optimization=3', 'unity=off'])
endforeach

if emulator.length() > 0
  launcher_dep = declare_dependency(dependencies: [wick_dep, cuda_dep, dependency('dl')],
                                    include_directories: ['.', '../tests/emulator'])
  course += executable('cuda', 'cuda.cpp', dependencies: launcher_dep, build_by_default: false,
                       override_options: ['optimization=1', 'unity=off'])
endif
alias_target('course', course)

subdir('exercises')
