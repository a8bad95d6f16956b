# Only judge.py builds these, so an exercise that is half done never breaks `ninja` or the tests.
needs_of = {
  '01_derivative': [],
  '02_more_ops': declare_dependency(include_directories: '..'),
  '03_views': [],
  '04_tensor_backward': wick_dep,
  '05_training': wick_dep,
  '06_custom_op': wick_dep,
  '07_optimizer': wick_dep,
  '08_tiles': [],
  '09_fused_op': [wick_dep, ops_dep],
  '12_fusion_pass': [],
}
if emulator.length() > 0
  needs_of += {'10_cuda_kernel': launcher_dep, '11_cuda_coalescing': launcher_dep}
endif

foreach name, needs : needs_of
  solved = custom_target(input: [name + '.cpp', 'solutions' / name + '.inc'],
                         output: name + '_solved.cpp', capture: true,
                         command: [find_program('judge.py'), '--splice', '@INPUT@'])
  foreach target, source : {name: name + '.cpp', name + '_solved': solved}
    executable(target, source, dependencies: needs, build_by_default: false,
               override_options: quick_build + ['warning_level=1', 'werror=false', 'unity=off'])
  endforeach
endforeach
