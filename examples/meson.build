# Under a sanitizer, optimising CLI11 takes most of a minute for each example, and buys nothing.
example_options = get_option('b_sanitize') == 'none' ? [] : ['optimization=0']

examples = {}
foreach name : [
  'cnn',
  'csv_mlp',
  'custom_op',
  'data_parallel',
  'fashion_mnist',
  'forward_pass',
  'gpt',
  'physics',
  'ppo',
  'trace_tour',
  'xor',
] + (has_images ? ['vae'] : [])
  examples += {name: executable(name, name + '.cpp', dependencies: [wick_dep, cli11, json],
                                override_options: example_options)}
endforeach
