fmt_headers = '-I' + fmt.get_variable(pkgconfig: 'includedir', default_value: '.')
eigen_headers = '-isystem' + eigen.get_variable(pkgconfig: 'prefix', default_value: '.') / 'include/eigen3'
if not is_sanitized  # these two only run the compiler
  test('docs', python, args: [pages, 'check', cpp.cmd_array(), fmt_headers, eigen_headers],
       suite: 'cpu', timeout: 600, is_parallel: false)
  test('readable errors', python, args: [files('errors.py'), cpp.cmd_array(), fmt_headers],
       suite: 'cpu', timeout: 120)
endif

# The classes and functions that end the tour, cut out of their page and run.
foreach device : ['cpu', 'cuda']
  test('tour', launcher[device], args: program['tour-tests'], env: env_of[device],
       depends: emulator, suite: suites_of[device], timeout: 600)
endforeach

# What the tour says that its programs print, and how much it says there is to read. .ci/run checks
# the same for the course's chapters, whose programs are not part of this build.
if cli11.found() and not is_sanitized
  lessons = []
  foreach page : ['tour', 'tour-speed']
    lessons += files('../../docs' / page + '.md')
  endforeach
  test('tour output', python, args: [pages, 'output', meson.project_build_root(), lessons],
       depends: [emulator, examples['tour'], examples['trace_tour']],
       suite: 'cpu', timeout: 120)
  test('tour reading', python, args: [files('reading.py'), lessons], suite: 'cpu')
endif

test('sizes', python, args: files('sizes.py'), suite: 'cpu')
test('includes', python, args: files('includes.py'), suite: 'cpu')

# Likewise the classes and functions of the manual.
test('manual', launcher['cpu'], args: program['manual-tests'], env: env_of['cpu'],
     suite: suites_of['cpu'])
