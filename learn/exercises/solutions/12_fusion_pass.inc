// The instruction that the producer at `at` can move into, or -1.
int only_consumer(const Queue& queue, int at, const std::string& kept) {
  const Instruction& producer = queue[at];
  int consumer = -1;
  int reads = 0;
  bool is_stale = false;  // whether one of the producer's inputs has been overwritten by now
  for (int i = at + 1; i < std::ssize(queue); ++i) {
    // An instruction reads before it writes, so its own write cannot spoil its reads.
    if (const int count = std::ranges::count(queue[i].formula, producer.output); count > 0) {
      if (is_stale) return -1;
      reads += count;
      consumer = i;
    }
    // Once the output is overwritten, later readers and the caller see another value.
    if (queue[i].output == producer.output) return reads == 1 ? consumer : -1;
    is_stale |= producer.formula.find(queue[i].output) != std::string::npos;
  }
  return reads == 1 && kept.find(producer.output) == std::string::npos ? consumer : -1;
}

Queue fuse(Queue queue, const std::string& kept) {
  for (int i = std::ssize(queue) - 1; i >= 0; --i) {
    const int consumer = only_consumer(queue, i, kept);
    if (consumer < 0) continue;
    std::string& formula = queue[consumer].formula;
    formula.replace(formula.find(queue[i].output), 1, queue[i].formula);
    queue.erase(queue.begin() + i);
  }
  return queue;
}
