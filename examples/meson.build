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
  'trace_tour',
  'xor',
]
  examples += {name: executable(name, name + '.cpp', dependencies: [wick_dep, cli11, json])}
endforeach
