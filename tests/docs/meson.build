python = import('python').find_installation()
pages = files('pages.py')

fmt_headers = '-I' + fmt.get_variable(pkgconfig: 'includedir', default_value: '.')
eigen_headers = '-isystem' + eigen.get_variable(pkgconfig: 'prefix', default_value: '.') / 'include/eigen3'
test('docs', python, args: [pages, 'check', cpp.cmd_array(), fmt_headers, eigen_headers],
     suite: 'cpu', timeout: 600, is_parallel: false)

# The classes and functions that end the tour, cut out of their page and run.
tour = custom_target(input: '../../docs/extending.md', output: 'tour_code.inc',
                     command: [python, pages, 'definitions', '@INPUT@', '@OUTPUT@'])
tour_tests = executable('wick-tour-tests', 'tour_test.cpp', tour,
  objects: test_main,
  include_directories: '..', dependencies: [wick_dep, catch2], override_options: quick_build)
foreach device : ['cpu', 'cuda']
  test('tour', launcher[device], args: tour_tests, env: env_of[device], depends: emulator,
       suite: suites_of[device], timeout: 600)
endforeach

# What the tour says that its programs print, and how much it says there is to read.
if cli11.found() and get_option('b_sanitize') == 'none'
  lessons = []
  foreach page : ['scalar', 'tour', 'tour-speed']
    lessons += files('../../docs' / page + '.md')
  endforeach
  test('tour output', python, args: [pages, 'output', meson.project_build_root(), lessons],
       depends: [emulator, examples['scalar'], examples['tour'], examples['trace_tour']],
       suite: 'cpu', timeout: 120)
  test('tour reading', python, args: [files('reading.py'), lessons], suite: 'cpu')
endif

test('sizes', python, args: files('sizes.py'), suite: 'cpu')

# Likewise the classes and functions of the manual.
manual = []
foreach page : ['autograd', 'modules', 'debugging']
  manual += custom_target(input: '../../docs' / page + '.md', output: page + '_code.inc',
                          command: [python, pages, 'definitions', '@INPUT@', '@OUTPUT@'])
endforeach
manual_tests = executable('wick-manual-tests', 'manual_test.cpp', manual,
  objects: test_main,
  include_directories: '..', dependencies: [wick_dep, catch2, eigen], override_options: quick_build)
test('manual', launcher['cpu'], args: manual_tests, env: env_of['cpu'], suite: suites_of['cpu'])
