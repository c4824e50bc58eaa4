-- The views that readers query. Databases are merged by union, so every join is on guid and id.
-- Words that begin with a dollar sign stand for runs of columns, which schema.rs fills in.

CREATE VIEW processes AS
SELECT p.nid, n.machine_id, n.system_name, n.hostname, n.release AS system_release,
  n.version AS system_version, p.guid, p.ppid, p.pid, p.init, p.start, p.end, p.fini, p.command
FROM rocpd_info_process p
JOIN rocpd_info_node n ON (n.guid, n.id) = (p.guid, p.nid);

CREATE VIEW threads AS
SELECT p.nid, p.machine_id, p.system_name, p.hostname, p.system_release, p.system_version, p.guid,
  p.ppid, p.pid, t.tid, t.start, t.end, t.name
FROM rocpd_info_thread t
JOIN processes p ON (p.guid, p.pid) = (t.guid, t.pid);

CREATE VIEW regions AS
SELECT r.id, r.guid, c.string AS category, n.string AS name, r.nid, r.pid, r.tid, r.start, r.end,
  r.end - r.start AS duration, r.event_id, $STACK, e.extdata, e.call_stack, e.line_info
FROM rocpd_region r
JOIN rocpd_event e ON (e.guid, e.id) = (r.guid, r.event_id)
JOIN rocpd_string c ON (c.guid, c.id) = (e.guid, e.category_id)
JOIN rocpd_string n ON (n.guid, n.id) = (r.guid, r.name_id);

CREATE VIEW samples AS
SELECT s.id, s.guid, c.string AS category, n.string AS name, t.nid, t.pid, t.tid, s.timestamp,
  s.event_id, $STACK, e.extdata, e.call_stack, e.line_info
FROM rocpd_sample s
JOIN rocpd_track t ON (t.guid, t.id) = (s.guid, s.track_id)
JOIN rocpd_event e ON (e.guid, e.id) = (s.guid, s.event_id)
JOIN rocpd_string c ON (c.guid, c.id) = (e.guid, e.category_id)
JOIN rocpd_string n ON (n.guid, n.id) = (t.guid, t.name_id);

CREATE VIEW sample_regions AS
SELECT id, guid, category, name, nid, pid, tid, timestamp AS start, timestamp AS end,
  0 AS duration, event_id, stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info
FROM samples;

CREATE VIEW regions_and_samples AS
SELECT * FROM regions UNION ALL SELECT * FROM sample_regions;

CREATE VIEW region_args AS
SELECT r.id, r.guid, r.nid, r.pid, g.type, g.name, g.value
FROM rocpd_arg g
JOIN rocpd_region r ON (r.guid, r.event_id) = (g.guid, g.event_id);

CREATE VIEW events_args AS
SELECT e.id AS event_id, c.string AS category, e.stack_id, e.parent_stack_id, e.correlation_id,
  g.position AS arg_position, g.type AS arg_type, g.name AS arg_name, g.value AS arg_value,
  e.call_stack, e.line_info, g.extdata
FROM rocpd_arg g
JOIN rocpd_event e ON (e.guid, e.id) = (g.guid, g.event_id)
JOIN rocpd_string c ON (c.guid, c.id) = (e.guid, e.category_id);

CREATE VIEW stream_args AS
SELECT g.id AS argument_id, g.event_id, g.position AS arg_position, g.type AS arg_type,
  g.value AS arg_value, s.id AS stream_id, r.nid, r.pid, s.name AS stream_name, g.extdata
FROM rocpd_arg g
JOIN rocpd_region r ON (r.guid, r.event_id) = (g.guid, g.event_id)
LEFT JOIN rocpd_info_stream s ON (s.guid, s.id) = (g.guid, json_extract(g.extdata, '$.stream_id'))
WHERE g.name = 'stream';

CREATE VIEW kernels AS
SELECT k.id, k.guid, k.tid, c.string AS category, r.string AS region, y.display_name AS name, k.nid,
  k.pid, $AGENT, y.code_object_id, k.kernel_id, k.dispatch_id, k.stream_id, k.queue_id,
  json_extract(k.extdata, '$.graph_exec_id') AS graph_exec_id,
  json_extract(k.extdata, '$.graph_node_id') AS graph_node_id,
  json_extract(k.extdata, '$.probed') AS probed,
  q.name AS queue, s.name AS stream, k.start, k.end, k.end - k.start AS duration,
  k.grid_size_x AS grid_x, k.grid_size_y AS grid_y, k.grid_size_z AS grid_z,
  k.workgroup_size_x AS workgroup_x, k.workgroup_size_y AS workgroup_y,
  k.workgroup_size_z AS workgroup_z, k.group_segment_size AS lds_size,
  k.private_segment_size AS scratch_size, y.arch_vgpr_count AS vgpr_count, y.accum_vgpr_count,
  y.sgpr_count, y.group_segment_size AS static_lds_size,
  y.private_segment_size AS static_scratch_size, k.event_id, $STACK
FROM rocpd_kernel_dispatch k
JOIN rocpd_event e ON (e.guid, e.id) = (k.guid, k.event_id)
JOIN rocpd_string c ON (c.guid, c.id) = (e.guid, e.category_id)
JOIN rocpd_string r ON (r.guid, r.id) = (k.guid, k.region_name_id)
JOIN rocpd_info_kernel_symbol y ON (y.guid, y.id) = (k.guid, k.kernel_id)
JOIN rocpd_info_agent a ON (a.guid, a.id) = (k.guid, k.agent_id)
JOIN rocpd_info_queue q ON (q.guid, q.id) = (k.guid, k.queue_id)
JOIN rocpd_info_stream s ON (s.guid, s.id) = (k.guid, k.stream_id);

CREATE VIEW memory_copies AS
SELECT m.id, m.guid, c.string AS category, m.nid, m.pid, m.tid, m.start, m.end,
  m.end - m.start AS duration, n.string AS name, r.string AS region_name, m.stream_id, m.queue_id,
  json_extract(m.extdata, '$.graph_exec_id') AS graph_exec_id,
  json_extract(m.extdata, '$.graph_node_id') AS graph_node_id,
  s.name AS stream_name, q.name AS queue_name, m.size, dst.name AS dst_device, $DESTINATION,
  m.dst_address, src.name AS src_device, $SOURCE, m.src_address, $STACK
FROM rocpd_memory_copy m
JOIN rocpd_event e ON (e.guid, e.id) = (m.guid, m.event_id)
JOIN rocpd_string c ON (c.guid, c.id) = (e.guid, e.category_id)
JOIN rocpd_string n ON (n.guid, n.id) = (m.guid, m.name_id)
JOIN rocpd_info_agent dst ON (dst.guid, dst.id) = (m.guid, m.dst_agent_id)
JOIN rocpd_info_agent src ON (src.guid, src.id) = (m.guid, m.src_agent_id)
LEFT JOIN rocpd_string r ON (r.guid, r.id) = (m.guid, m.region_name_id)
LEFT JOIN rocpd_info_queue q ON (q.guid, q.id) = (m.guid, m.queue_id)
LEFT JOIN rocpd_info_stream s ON (s.guid, s.id) = (m.guid, m.stream_id);

CREATE VIEW memory_allocations AS
SELECT m.id, m.guid, c.string AS category, m.nid, m.pid, m.tid, m.start, m.end,
  m.end - m.start AS duration, m.type, m.level, a.name AS agent_name, $AGENT, m.address, m.size,
  m.queue_id, q.name AS queue_name, m.stream_id, s.name AS stream_name, $STACK
FROM rocpd_memory_allocate m
JOIN rocpd_event e ON (e.guid, e.id) = (m.guid, m.event_id)
JOIN rocpd_string c ON (c.guid, c.id) = (e.guid, e.category_id)
LEFT JOIN rocpd_info_agent a ON (a.guid, a.id) = (m.guid, m.agent_id)
LEFT JOIN rocpd_info_queue q ON (q.guid, q.id) = (m.guid, m.queue_id)
LEFT JOIN rocpd_info_stream s ON (s.guid, s.id) = (m.guid, m.stream_id);

CREATE VIEW scratch_memory AS
SELECT m.id, m.guid, m.nid, m.pid, m.type AS operation, a.name AS agent_name, $AGENT, m.queue_id,
  m.tid, json_extract(m.extdata, '$.flags') AS alloc_flags, m.start, m.end,
  m.end - m.start AS duration, m.size, m.address, e.correlation_id, $STACK, c.string AS category,
  e.extdata AS event_extdata
FROM rocpd_memory_allocate m
JOIN rocpd_event e ON (e.guid, e.id) = (m.guid, m.event_id)
JOIN rocpd_string c ON (c.guid, c.id) = (e.guid, e.category_id)
LEFT JOIN rocpd_info_agent a ON (a.guid, a.id) = (m.guid, m.agent_id)
WHERE m.level = 'SCRATCH';

CREATE VIEW graph_launches AS
SELECT g.id, g.guid, g.nid, g.pid, g.tid, g.agent_id, $AGENT, g.queue_id, q.name AS queue,
  'hipGraphLaunch' AS name, g.start, g.end, g.end - g.start AS duration, g.graph_exec_id,
  g.kernel_dispatch_count, g.event_id, $STACK
FROM rocpd_graph_launch g
JOIN rocpd_event e ON (e.guid, e.id) = (g.guid, g.event_id)
LEFT JOIN rocpd_info_agent a ON (a.guid, a.id) = (g.guid, g.agent_id)
LEFT JOIN rocpd_info_queue q ON (q.guid, q.id) = (g.guid, g.queue_id);

CREATE VIEW code_objects AS
SELECT o.id, o.guid, o.nid, o.pid, a.absolute_index AS agent_abs_index, o.uri, o.load_base,
  o.load_size, o.load_delta, o.storage_type AS storage_type_str,
  json_extract(o.extdata, '$.size') AS code_object_size,
  json_extract(o.extdata, '$.storage_type') AS storage_type,
  json_extract(o.extdata, '$.memory_base') AS memory_base,
  json_extract(o.extdata, '$.memory_size') AS memory_size
FROM rocpd_info_code_object o
JOIN rocpd_info_agent a ON (a.guid, a.id) = (o.guid, o.agent_id);

CREATE VIEW kernel_symbols AS
SELECT id, guid, nid, pid, code_object_id, kernel_name, display_name, kernel_object,
  kernarg_segment_size, kernarg_segment_alignment, group_segment_size, private_segment_size,
  sgpr_count, arch_vgpr_count, accum_vgpr_count,
  json_extract(extdata, '$.size') AS kernel_symbol_size,
  json_extract(extdata, '$.kernel_id') AS kernel_id,
  json_extract(extdata, '$.kernel_code_entry_byte_offset') AS kernel_code_entry_byte_offset,
  json_extract(extdata, '$.formatted_kernel_name') AS formatted_kernel_name,
  json_extract(extdata, '$.demangled_kernel_name') AS demangled_kernel_name,
  json_extract(extdata, '$.truncated_kernel_name') AS truncated_kernel_name,
  json_extract(extdata, '$.kernel_address.handle') AS kernel_address
FROM rocpd_info_kernel_symbol;

CREATE VIEW pmc_info AS
SELECT i.id, i.guid, i.nid, i.pid, a.absolute_index AS agent_abs_index, i.is_constant, i.is_derived,
  i.name, i.description, i.block, i.expression
FROM rocpd_info_pmc i
JOIN rocpd_info_agent a ON (a.guid, a.id) = (i.guid, i.agent_id);

CREATE VIEW pmc_events AS
SELECT v.id, v.guid, v.pmc_id, v.event_id, k.category, k.name, k.nid, k.pid, k.dispatch_id, k.start,
  k.end, k.duration, i.name AS counter_name, v.value AS counter_value
FROM rocpd_pmc_event v
JOIN rocpd_info_pmc i ON (i.guid, i.id) = (v.guid, v.pmc_id)
JOIN kernels k ON (k.guid, k.event_id) = (v.guid, v.event_id);

CREATE VIEW counters_collection AS
SELECT min(v.id) AS id, v.guid, k.dispatch_id, k.kernel_id, k.event_id, k.corr_id AS correlation_id,
  k.stack_id, k.parent_stack_id, k.pid, k.tid, d.agent_id, k.agent_abs_index, k.agent_log_index,
  k.agent_type_index, k.agent_type, k.queue_id, d.grid_size_x, d.grid_size_y, d.grid_size_z,
  k.grid_x * k.grid_y * k.grid_z AS grid_size, k.name AS kernel_name, k.region AS kernel_region,
  d.workgroup_size_x, d.workgroup_size_y, d.workgroup_size_z,
  k.workgroup_x * k.workgroup_y * k.workgroup_z AS workgroup_size, k.lds_size AS lds_block_size,
  k.scratch_size, k.vgpr_count, k.accum_vgpr_count, k.sgpr_count, i.name AS counter_name,
  i.symbol AS counter_symbol, i.component, i.description, i.block, i.expression, i.value_type,
  i.id AS counter_id, sum(v.value) AS value, k.start, k.end, i.is_constant, i.is_derived,
  k.duration, k.category, k.nid, v.extdata, k.code_object_id
FROM rocpd_pmc_event v
JOIN rocpd_info_pmc i ON (i.guid, i.id) = (v.guid, v.pmc_id)
JOIN kernels k ON (k.guid, k.event_id) = (v.guid, v.event_id)
JOIN rocpd_kernel_dispatch d ON (d.guid, d.id) = (k.guid, k.id)
GROUP BY v.guid, k.id, i.id;

-- These two give their times in microseconds, and leave out the dispatches that a probe slowed.
CREATE VIEW top_kernels AS
SELECT name, count(*) AS total_calls, total(duration) / 1000 AS total_duration,
  avg(duration) / 1000 AS average, 100 * total(duration) / total(total(duration)) OVER () AS percentage
FROM kernels WHERE probed IS NULL GROUP BY name ORDER BY total_duration DESC;

CREATE VIEW top AS
SELECT name, count(*) AS total_calls, total(duration) / 1000 AS total_duration,
  avg(duration) / 1000 AS average, 100 * total(duration) / total(total(duration)) OVER () AS percentage
FROM (SELECT name, duration FROM kernels WHERE probed IS NULL
  UNION ALL SELECT name, duration FROM memory_copies
  UNION ALL SELECT name, duration FROM regions)
GROUP BY name ORDER BY total_duration DESC;

-- A copy that a kernel did is counted as that kernel, if kernels were recorded.
CREATE VIEW busy AS
WITH work AS (
  SELECT guid, agent_id, start, "end" AS finish FROM rocpd_kernel_dispatch
  UNION ALL
  SELECT guid, dst_agent_id, start, "end" FROM rocpd_memory_copy
  WHERE json_extract(extdata, '$.dispatch_id') IS NULL
    OR NOT EXISTS (SELECT 1 FROM rocpd_kernel_dispatch)),
wall AS (SELECT max(finish) - min(start) AS time FROM work)
SELECT w.agent_id, a.type, sum(w.finish - w.start) AS GpuTime, wall.time AS WallTime,
  total(w.finish - w.start) / wall.time AS Busy
FROM work w
JOIN rocpd_info_agent a ON (a.guid, a.id) = (w.guid, w.agent_id)
JOIN wall
GROUP BY w.guid, w.agent_id;
