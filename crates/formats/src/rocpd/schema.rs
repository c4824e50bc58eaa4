//! The tables of a rocpd database, in version 3 of its schema.

/// The columns between `guid` and `extdata`. A column is an integer unless a letter follows it:
/// `:T` text, `:J` JSON, `:R` real. `*` forbids nulls, and `!` forbids repeats.
#[rustfmt::skip]
const TABLES: &[(&str, &str)] = &[
    ("metadata", "tag:T* value:T*"),
    ("string", "string:T*!"),
    ("info_node", "hash*! machine_id:T*! system_name:T hostname:T release:T version:T \
        hardware_name:T domain_name:T"),
    ("info_process", "nid* ppid pid* init fini start end command:T environment:J*"),
    ("info_thread", "nid* ppid pid* tid* name:T start end"),
    ("info_agent", "nid* pid* type:T absolute_index logical_index type_index uuid name:T \
        model_name:T vendor_name:T product_name:T user_name:T"),
    ("info_queue", "nid* pid* name:T"),
    ("info_stream", "nid* pid* name:T"),
    ("info_pmc", "nid* pid* agent_id target_arch:T event_code instance_id name:T* symbol:T* \
        description:T long_description:T component:T units:T value_type:T block:T expression:T \
        is_constant is_derived"),
    ("info_code_object", "nid* pid* agent_id uri:T load_base load_size load_delta storage_type:T"),
    ("info_kernel_symbol", "nid* pid* code_object_id* kernel_name:T display_name:T kernel_object \
        kernarg_segment_size kernarg_segment_alignment group_segment_size private_segment_size \
        sgpr_count arch_vgpr_count accum_vgpr_count"),
    ("track", "nid* pid tid name_id"),
    ("event", "category_id stack_id parent_stack_id correlation_id call_stack:J* line_info:J*"),
    ("arg", "event_id* position* type:T* name:T* value:T"),
    ("pmc_event", "event_id pmc_id* value:R"),
    ("region", "nid* pid* tid* start* end* name_id* event_id"),
    ("sample", "track_id* timestamp* event_id"),
    ("kernel_dispatch", "nid* pid* tid agent_id* kernel_id* dispatch_id* queue_id* stream_id* \
        start* end* private_segment_size group_segment_size workgroup_size_x* workgroup_size_y* \
        workgroup_size_z* grid_size_x* grid_size_y* grid_size_z* region_name_id event_id"),
    ("memory_copy", "nid* pid* tid start* end* name_id* dst_agent_id dst_address src_agent_id \
        src_address size* queue_id stream_id region_name_id event_id"),
    ("memory_allocate", "nid* pid* tid agent_id type:T level:T start* end* address size* queue_id \
        stream_id event_id"),
    // Version 3.0.2 added this one. Readers of version 3 pass over it.
    ("graph_launch", "nid* pid* tid agent_id queue_id start* end* graph_exec_id* \
        kernel_dispatch_count* event_id"),
];

/// The table that a column refers to, by the end of the column's name.
const REFERENCES: &[(&str, &str)] = &[
    ("nid", "info_node"),
    ("tid", "info_thread"),
    ("agent_id", "info_agent"),
    ("queue_id", "info_queue"),
    ("stream_id", "info_stream"),
    ("pmc_id", "info_pmc"),
    ("code_object_id", "info_code_object"),
    ("kernel_id", "info_kernel_symbol"),
    ("name_id", "string"),
    ("category_id", "string"),
    ("event_id", "event"),
    ("track_id", "track"),
];

/// Views show an agent by these columns. `A` stands for its table's alias and `P` for a prefix.
const AGENT: &str = "A.absolute_index AS Pagent_abs_index, A.logical_index AS Pagent_log_index, \
    A.type_index AS Pagent_type_index, A.type AS Pagent_type";
const STACK: &str = "e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id";

/// The statements that make an empty database.
pub fn statements(guid: &str, suffix: &str) -> String {
    let mut sql = String::new();
    for (index, (table, columns)) in TABLES.iter().enumerate() {
        let mut parts = vec!["id INTEGER NOT NULL PRIMARY KEY".to_owned()];
        parts.extend((index > 0).then(|| format!("guid TEXT NOT NULL DEFAULT '{guid}'")));
        parts.extend(columns.split(' ').map(|spec| column(table, spec, suffix)));
        parts.extend((index > 2).then(|| column(table, "extdata:J*", suffix)));
        sql += &format!(
            "CREATE TABLE rocpd_{table}{suffix} ({});\n",
            parts.join(", ")
        );
        sql += &format!("CREATE VIEW rocpd_{table} AS SELECT * FROM rocpd_{table}{suffix};\n");
    }
    sql + &views()
}

/// The same for a database whose tables have no suffix and hold many processes. Threads, agents and the
/// like keep their own ids, so there only the guid tells two rows apart.
pub fn merged() -> String {
    let mut sql = String::new();
    for (index, (table, columns)) in TABLES.iter().enumerate().skip(1) {
        let (id, key) = match *table {
            "string" => (" PRIMARY KEY", ", UNIQUE (string, guid)"),
            _ if table.starts_with("info_") => ("", ", PRIMARY KEY (id, guid)"),
            _ => (" PRIMARY KEY", ""),
        };
        let specs = columns
            .split(' ')
            .chain((index > 2).then_some("extdata:J*"));
        let columns = Vec::from_iter(specs.map(|spec| column(table, &spec.replace('!', ""), "")));
        sql += &format!(
            "CREATE TABLE rocpd_{table} (id INTEGER{id}, guid TEXT NOT NULL, {}{key});\n",
            columns.join(", ")
        );
    }
    sql + &views()
}

fn views() -> String {
    let agent = |alias: &str, prefix: &str| {
        AGENT
            .replace("A.", &format!("{alias}."))
            .replace(" P", &format!(" {prefix}"))
    };
    include_str!("views.sql")
        .replace("$STACK", STACK)
        .replace("$AGENT", &agent("a", ""))
        .replace("$DESTINATION", &agent("dst", "dst_"))
        .replace("$SOURCE", &agent("src", "src_"))
}

fn column(table: &str, spec: &str, suffix: &str) -> String {
    let plain = spec.trim_end_matches(['*', '!']);
    let (name, kind) = match plain.split_once(':') {
        Some((name, "T")) => (name, "TEXT"),
        Some((name, "J")) => (name, "JSONB DEFAULT '{}'"),
        Some((name, _)) => (name, "REAL"),
        None => (plain, "INTEGER"),
    };
    let mut column = format!("\"{name}\" {kind}");
    column += if spec.contains('*') { " NOT NULL" } else { "" };
    column += if spec.contains('!') { " UNIQUE" } else { "" };
    let target = match name {
        "pid" => Some("info_process"),
        _ => REFERENCES
            .iter()
            .find(|(end, _)| name.ends_with(end))
            .map(|&(_, target)| target),
    };
    if let Some(target) = target.filter(|&target| target != table) {
        column += &format!(" REFERENCES rocpd_{target}{suffix} (id)");
    }
    column
}
