//! `<prefix>_config.json`, which says how a recording was set up.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::objects;
use crate::view::View;
use crate::{ExportOptions, Source};

/// rocprofv3's document, with an element for each process. `settings` adds to and overrides what a
/// trace knows. Of a process's environment it has only what the trace keeps.
pub fn configuration(
    source: &Source,
    folder: &Path,
    prefix: &str,
    options: &ExportOptions,
    settings: &Map<String, Value>,
) -> Value {
    let view = View::new(source, options);
    let processes = view.definitions.processes().map(|process| {
        let mut config = objects::config(&view, folder, prefix, "");
        for (name, value) in settings {
            config[name] = value.clone();
        }
        let mut metadata = objects::metadata(&view, process.key, config);
        metadata["environment"] = json!(process.environment);
        json!({"metadata": metadata})
    });
    json!({"rocprofiler-sdk-tool": Vec::from_iter(processes)})
}
