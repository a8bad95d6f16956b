# The folders here mirror the source's. Test code runs once, so it is built for a quick compile
# rather than for speed.
quick_build = ['optimization=0']
is_sanitized = get_option('b_sanitize') != 'none'
support = declare_dependency(include_directories: ['.', 'support'], dependencies: wick_dep)

# Only glibc's allocator can be wrapped, and not if a sanitizer has done so.
counts_calls = is_linux and not is_sanitized ? ['-DWICK_COUNTS_CALLS'] : []
counting = declare_dependency(
  link_whole: static_library('wick-counting', 'support/counting.cpp', override_options: quick_build,
    cpp_args: counts_calls),
  dependencies: is_linux ? dependency('dl') : [])

op_tables = static_library('wick-op-tables',
  'conformance/nn_table.cpp', 'conformance/ops_table.cpp', 'conformance/optim_table.cpp',
  'conformance/table.cpp', dependencies: [support, json, fmt], override_options: quick_build)
executable('wick-conformance', 'conformance/case.cpp', 'conformance/main.cpp', link_with: op_tables,
  dependencies: [support, counting, json, fmt], override_options: quick_build)

executable('wick-interop', 'conformance/interop_check.cpp', dependencies: wick_dep,
  override_options: quick_build + ['unity=off'])

executable('wick-resnet18', 'pretrained/resnet18.cpp', dependencies: wick_dep,
  override_options: quick_build + ['unity=off'])

subdir('fuzz')

# Under a sanitizer the emulator would be too slow to be of use.
emulator = []
if has_cuda and not is_sanitized
  subdir('emulator')
endif

catch2 = dependency('catch2', required: get_option('tests'), include_type: 'system')
if not catch2.found()
  left_out += {'tests': 'Catch2'}
  subdir_done()
endif

# How to run a test on each device: through which program, in which suites, and without which cases.
# CUDA is the machine's GPU if it has one, and otherwise the emulator.
is_emulated = emulator.length() > 0 and not has_gpu
directly = find_program('env')
with_emulator = find_program('with_emulator')
emulator_env = {'WICK_EMULATOR_DIR': meson.current_build_dir() / 'emulator'}
launcher = {'cpu': directly, 'cuda': is_emulated ? with_emulator : directly}
suites_of = {'cpu': ['cpu'], 'cuda': is_emulated ? ['cuda', 'emulated'] : ['cuda']}
cases_left_out = {'cpu': '', 'cuda': is_emulated ? '~[huge]' : ''}
env_of = {'cpu': {'WICK_TEST_DEVICE': 'cpu'}, 'cuda': emulator_env + {'WICK_TEST_DEVICE': 'cuda'}}
not_emulated = is_emulated ? ['huge tensors (too slow to emulate)'] : []
if has_cuda
  summary('CUDA tests', is_emulated ? 'on the emulator' : 'on a GPU, if there is one')
endif

# Each name is a file NAME_test.cpp. These run once for each device.
device_suites = [
  'autograd/autograd',
  'autograd/multiple_results',
  'compile/batch_tiling',
  'compile/compile',
  'core/failure',
  'core/trace',
  'data/checkpoint',
  'data/dataset',
  'data/files',
  'data/progress',
  'examples/gpt',
  'nn/convolution_kernels',
  'nn/layer_kernels',
  'nn/layers',
  'nn/nn',
  'nn/recurrent',
  'nn/resample',
  'ops/composed_ops',
  'ops/derivatives',
  'ops/fused',
  'ops/numerical_stability',
  'ops/random_programs',
  'ops/views',
  'optim/fit',
  'optim/lbfgs',
  'optim/optim',
  'tensor/ranked',
  'tensor/tensor',
]
foreach extra, suites : {'tables': ['tables/encoder', 'tables/table'], 'images': ['images/image'],
                         'plots': ['plots/curve'], 'archives': ['archives/shards'],
                         'npz': ['archives/npz']}
  foreach suite : extra in left_out ? [] : suites
    device_suites += 'extras' / suite
  endforeach
endforeach
# These need no device, or choose their own.
host_suites = ['core/core', 'cpu/kernels'] + (has_cuda ? ['cuda/lowering', 'cuda/cuda_kernels'] : [])
if 'export' not in left_out and not is_windows and not meson.is_cross_build()  # it runs `cc`
  host_suites += 'extras/export/export'
endif

# The programs of Catch2 tests, and the files of each.
files_of = {
  'tests': device_suites + host_suites + (is_linux ? ['cuda/gpu', 'cuda/gpu_fusion'] : [])
           + ['extras/absent'],
  'real-time-tests': ['compile/freeze'],  # apart, since it wraps the C library's allocator
  # Apart, so that .ci/race need not build the others.
  'thread-tests': ['cpu/threads'] + (is_linux ? ['cpu/linux_threads'] : []),
  'tour-tests': ['docs/tour'],
  'manual-tests': ['docs/manual'],
}
if is_linux
  files_of += {'distributed-tests': ['extras/distributed/distributed',
                                     'extras/distributed/distributed_jobs']}
endif
if cli11.found() and not is_windows  # these start and kill processes
  files_of += {'example-tests': ['examples/examples']}
endif
if has_remote
  files_of += {'remote-tests': ['extras/remote/protocol', 'extras/remote/remote']}
endif
if emulator.length() > 0
  files_of += {'emulator-tests': ['emulator/costs', 'emulator/counts', 'emulator/cublaslt',
                                  'emulator/faults', 'emulator/instructions']}
endif
if emulator.length() > 0 and has_nccl
  files_of += {'nccl-tests': ['extras/distributed/nccl']}
endif

# The classes and functions of some pages are cut out of them, for docs/ to run.
python = import('python').find_installation()
pages = files('docs/pages.py')
code_of_pages = []
foreach page, name : {'extending': 'tour', 'autograd': 'autograd', 'modules': 'modules',
                      'debugging': 'debugging'}
  code_of_pages += custom_target(input: '../docs' / page + '.md', output: name + '_code.inc',
                                 command: [python, pages, 'definitions', '@INPUT@', '@OUTPUT@'])
endforeach

# Reading Catch2's and Wick's headers would be most of each file's time, so those are precompiled.
# Meson does that once for each target. So one target compiles all the files, and each program takes
# its own objects from there.
test_sources = ['support/testing.cpp']
foreach name, names : files_of
  foreach file : names
    test_sources += file + '_test.cpp'
  endforeach
endforeach
architectures = get_option('gpu_architectures')
test_needs = [support, catch2, eigen, json, threads, zlib, codecs, cli11.found() ? tokenizer : [],
              has_remote ? openssl : []]
test_objects = static_library('wick-test-objects', test_sources, code_of_pages,
  cpp_pch: 'pch/common.hpp', include_directories: '../examples',
  cpp_args: [counts_calls,
             '-DWICK_CUDA_ARCHITECTURES=' + (architectures == [] ? '90' : ','.join(architectures))],
  dependencies: [test_needs, ops_dep, cpu_dep, cuda_dep, has_remote ? remote_dep : []],
  override_options: quick_build + ['unity=off'], pic: false, build_by_default: false)
test_main = static_library('wick-test-main', 'support/main.cpp', dependencies: [wick_dep, catch2],
                           override_options: quick_build + ['unity=off'])

program = {}
foreach name, names : files_of
  objects = [test_objects.extract_objects('support/testing.cpp')]
  foreach file : names
    objects += test_objects.extract_objects(file + '_test.cpp')
  endforeach
  program += {name: executable('wick-' + name, objects: objects, link_whole: test_main,
    dependencies: [test_needs, name == 'real-time-tests' ? counting : []])}
endforeach
wick_tests = program['tests']

# The CPU backend uses every core, so its suites take turns. The emulator uses one.
foreach device : ['cpu', 'cuda']
  foreach path : device_suites + (device == 'cpu' ? host_suites : [])
    suite = fs.name(path)
    filter = '[#' + suite + '_test]~[gpu]' + cases_left_out[device]
    test(suite, launcher[device], args: [wick_tests, '--filenames-as-tags', filter],
         env: env_of[device], depends: emulator, suite: suites_of[device], timeout: 600,
         is_parallel: is_emulated and device == 'cuda', priority: device == 'cuda' ? 1 : 0)
  endforeach
endforeach

# Only a whole program can show what is printed when it ends.
prints = find_program('core/prints')
unread_error = ['never saw this error: cross_entropy: label 3',
                executable('wick-unread-error', 'core/unread_error.cpp', dependencies: wick_dep,
                           override_options: quick_build + ['unity=off'])]
foreach device : ['cpu', 'cuda']
  test('unread error', launcher[device], args: [prints.full_path(), unread_error],
       env: env_of[device], depends: emulator, suite: suites_of[device])
endforeach

if isa_objects.length() > 0 and not is_sanitized
  test('levels are kept apart', find_program('cpu/levels_apart'), args: isa_objects, suite: 'cpu')
endif

# The suites above ran the best kernels that this processor can. These run the plainest.
kernel_suites = ['convolution_kernels', 'kernels', 'layer_kernels', 'numerical_stability',
                 'random_programs']
foreach suite : levels.length() > 1 ? kernel_suites : []
  test(suite + ' for any x86-64', wick_tests, args: ['--filenames-as-tags', '[#' + suite + '_test]'],
       env: env_of['cpu'] + {'WICK_CPU_LEVEL': 'x86-64'}, suite: 'cpu', timeout: 600,
       is_parallel: false)
endforeach

# bfloat16's matmul without its instruction, and on the plain form of that instruction.
level = levels[-1] == '' ? 'default' : levels[-1]
foreach ending : ['', '+plain-bf16']
  test('bfloat16 for ' + level + ending, wick_tests, args: '[bfloat16]', suite: 'cpu',
       env: env_of['cpu'] + {'WICK_CPU_LEVEL': level + ending}, is_parallel: false)
endforeach

test('freeze', program['real-time-tests'], env: env_of['cpu'], suite: 'cpu', timeout: 600,
     is_parallel: false)
test('threads', program['thread-tests'], env: env_of['cpu'], suite: 'cpu', timeout: 600,
     is_parallel: false)

# This suite runs the built examples, so it is told where they are.
if 'example-tests' in program
  filter = ''
  foreach extra : ['archives', 'images', 'plots', 'tables']
    filter += extra in left_out ? '~[@0@]'.format(extra) : ''
  endforeach
  test('examples', program['example-tests'], args: filter == '' ? [] : filter,
       env: {'WICK_EXAMPLES': meson.project_build_root() / 'examples',
             'WICK_SAMPLE_DATA': meson.project_source_root() / 'examples/data'},
       depends: [examples['csv_mlp'], examples['fashion_mnist'], examples['gpt'], examples['vae']],
       suite: 'cpu', timeout: 600, is_parallel: false)
endif

# These examples check their own result, or at least must run to their end.
if cli11.found()
  foreach name : ['custom_op', 'forward_pass', 'trace_tour', 'xor']
    test(name, examples[name], suite: 'cpu')
  endforeach
  every_op = executable('wick-every-op', '../bench/wick_every_op.cpp', link_with: op_tables,
                        include_directories: 'conformance', dependencies: [wick_dep, json, fmt],
                        override_options: quick_build + ['unity=off'])
  test('every op has a benchmark', find_program('sh'), suite: 'cpu',
       args: ['-c', 'python3 "$0" | "$1" --check', files('../bench/op_cases.py'), every_op])
  if 'plots' not in left_out and not is_sanitized  # they repeat a few ops thousands of times
    test('physics', examples['physics'], args: ['--device', 'cpu'], suite: 'cpu', is_parallel: false)
    test('sweep', examples['sweep'], args: ['--epochs', '20'], suite: 'cpu', is_parallel: false)
    test('ppo', examples['ppo'], suite: 'cpu', timeout: 120, is_parallel: false)
  endif
  test('gpt', examples['gpt'], suite: 'cpu', is_parallel: false,
       args: ['--device', 'cpu', '--count', '5', 'train', '--steps', '3', files('../LICENSE')])
endif

# Cases tagged [.gpu] need one, and are hidden from a run that does not ask for them.
test('gpu', launcher['cuda'], args: [wick_tests, '[gpu]' + cases_left_out['cuda']], env: env_of['cuda'],
     depends: emulator, suite: suites_of['cuda'], timeout: 600, is_parallel: is_emulated,
     priority: 2)  # the long ones start first, and together, so that no core waits

# The emulator's own tests, which run on it even where there is a GPU.
if emulator.length() > 0
  test('emulator', with_emulator, args: program['emulator-tests'], env: env_of['cuda'],
       depends: emulator, suite: 'emulated', timeout: 600)

  if cli11.found()
    test('graph nodes', find_program('python3'), depends: [emulator, wick_nodes], suite: 'emulated',
         args: [files('../bench/nodes.py'), meson.project_build_root(), '--check'], timeout: 600)
    test('kernel costs', find_program('python3'), depends: [emulator, wick_nodes], suite: 'emulated',
         args: [files('../bench/costs.py'), meson.project_build_root()], timeout: 600)
  endif

  # A real cuBLAS does these only in some versions and on some GPUs. Wick must get by regardless.
  foreach misbehaviour : ['no_algorithm', 'refuse_first', 'refuse_all', 'bad_split']
    test('gpu with cuBLAS ' + misbehaviour, with_emulator,
         args: [wick_tests, '[gpu]~[huge]~[large]~"a batch may be longer*"'],  # slow without cuBLAS
         env: env_of['cuda'] + {'WICK_EMULATOR_BLAS': misbehaviour}, depends: emulator,
         suite: 'emulated', timeout: 600)
  endforeach
endif

subdir('extras')
subdir('docs')

# What cannot run is listed last, as skipped, with the reason for its name.
skip = {'args': ['-c', 'exit 77'], 'priority': -1, 'is_parallel': false}
foreach reason : not_emulated
  test(reason, find_program('sh'), kwargs: skip, suite: suites_of['cuda'])
endforeach
foreach part, want : left_out
  test('@0@ (it needs @1@)'.format(part, want), find_program('sh'), kwargs: skip, suite: 'left out')
endforeach
