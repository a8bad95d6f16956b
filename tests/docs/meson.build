python = import('python').find_installation()
pages = files('pages.py')
tour_page = files('../../docs/tour.md')

fmt_headers = '-I' + fmt.get_variable(pkgconfig: 'includedir', default_value: '.')
eigen_headers = '-isystem' + eigen.get_variable(pkgconfig: 'prefix', default_value: '.') / 'include/eigen3'
test('docs', python, args: [pages, 'check', cpp.cmd_array(), fmt_headers, eigen_headers],
     suite: 'cpu', timeout: 600, is_parallel: false)

# The tour's own classes and functions, cut out of the page and run.
tour = custom_target(input: tour_page, output: 'tour_code.inc',
                     command: [python, pages, 'definitions', '@INPUT@', '@OUTPUT@'])
tour_tests = executable('wick-tour-tests', 'tour_test.cpp', tour,
  objects: wick_tests.extract_objects('main.cpp', 'testing.cpp'),
  include_directories: '..', dependencies: [wick_dep, catch2], override_options: quick_build)
foreach device : ['cpu', 'cuda']
  test('tour', launcher[device], args: tour_tests, env: env_of[device], depends: emulator,
       suite: suites_of[device], timeout: 600)
endforeach

# The page shows the CPU's trace, so any GPU is hidden.
if cli11.found()
  test('tour output', python, args: [pages, 'output', tour_page, examples['trace_tour']],
       env: {'CUDA_VISIBLE_DEVICES': ''}, suite: 'cpu')
endif

test('sizes', python, args: files('sizes.py'), suite: 'cpu')

# Likewise the classes and functions of the manual.
manual = []
foreach page : ['autograd', 'modules', 'debugging']
  manual += custom_target(input: '../../docs' / page + '.md', output: page + '_code.inc',
                          command: [python, pages, 'definitions', '@INPUT@', '@OUTPUT@'])
endforeach
manual_tests = executable('wick-manual-tests', 'manual_test.cpp', manual,
  objects: wick_tests.extract_objects('main.cpp', 'testing.cpp'),
  include_directories: '..', dependencies: [wick_dep, catch2, eigen], override_options: quick_build)
test('manual', launcher['cpu'], args: manual_tests, env: env_of['cpu'], suite: suites_of['cpu'])
