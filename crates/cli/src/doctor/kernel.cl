// The self-test's kernel. After a change, run `cargo xtask codegen self-test`.
kernel __attribute__((reqd_work_group_size(64, 1, 1))) void wavetap_self_test(global uint* sums, uint seed, uint steps) {
  const uint item = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
  uint value = item ^ seed;
  for (uint step = 0; step < steps; ++step) value = (value ^ value >> 13) * 1664525 + 1013904223;
  sums[item] += value;
}
