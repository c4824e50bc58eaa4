//! An agent from its JSON object, which a rocpd database holds too.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use wavetap_trace::{Agent, AgentId, AgentKind, ProcessKey};

use super::values::Number;
use crate::json::objects::BIT_FIELDS;

/// Numbers that are not properties of the device.
const BOOKKEEPING: [&str; 7] = [
    "size",
    "type",
    "node_id",
    "logical_node_id",
    "logical_node_type_id",
    "gpu_index",
    "simulated",
];

pub fn number(object: &Value, key: &str) -> Option<Number> {
    Number::deserialize(object.get(key)?).ok()
}

/// `position` is its id if the object gives none.
pub fn agent(process: ProcessKey, object: &Value, position: u32) -> Agent {
    let text = |key| object[key].as_str().unwrap_or_default().to_owned();
    let node = number(object, "node_id").map_or(position, Number::small);
    Agent {
        process,
        id: AgentId(number(object, "logical_node_id").map_or(node, Number::small)),
        kind: match number(object, "type") {
            Some(Number(1)) => AgentKind::Cpu,
            Some(Number(2)) => AgentKind::Gpu,
            _ => AgentKind::Other,
        },
        node,
        name: text("name"),
        vendor: text("vendor_name"),
        product: text("product_name"),
        model: text("model_name"),
        simulated: object["simulated"] == true || object["simulated"] == 1,
        properties: properties(object),
    }
}

fn properties(object: &Value) -> BTreeMap<String, u64> {
    let mut properties = BTreeMap::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        if let Some(value) = value.as_u64().filter(|_| !BOOKKEEPING.contains(&&**key)) {
            properties.insert(key.clone(), value);
        } else if let Some((_, fields)) = BIT_FIELDS.iter().find(|(word, _)| word == key) {
            let word = fields.iter().rev().fold(0, |word, &(field, width)| {
                word << width | number(value, field).unwrap_or_default().0
            });
            properties.insert(key.clone(), word);
        } else {
            for side in ["x", "y", "z"] {
                properties
                    .extend(number(value, side).map(|size| (format!("{key}_{side}"), size.0)));
            }
        }
    }
    properties
}
