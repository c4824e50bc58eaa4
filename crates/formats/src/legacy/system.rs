//! The agents as `rocminfo` describes them, as far as a trace knows them.

use std::collections::BTreeMap;
use std::fmt::Write;

use wavetap_trace::{Agent, AgentKind};

use crate::json::Text;
use crate::names;
use crate::view::View;

/// The label of each property. From [`FIRST_WITH_HEX`] on they are shown in hexadecimal too.
pub const PROPERTIES: [(&str, &str); 8] = [
    ("Compute Unit", "cu_count"),
    ("SIMDs per CU", "simd_per_cu"),
    ("Shader Engines", "num_shader_banks"),
    ("Max Clock Freq. (MHz)", "max_engine_clk_fcompute"),
    ("Max Waves Per CU", "max_waves_per_cu"),
    ("Wavefront Size", "wave_front_size"),
    ("Workgroup Max Size", "workgroup_max_size"),
    ("Grid Max Size", "grid_max_size"),
];
const FIRST_WITH_HEX: usize = 4;

/// The text of `results.sysinfo.txt`.
pub fn text(view: &View) -> String {
    let mut text = String::from("==========\nHSA Agents\n==========\n");
    for (number, agent) in agents(view) {
        let _ = writeln!(text, "*******\nAgent {number}\n*******");
        for (label, value) in facts(agent) {
            let value = value.replace(char::is_control, " ");
            let _ = writeln!(text, "  {:25}{value}", format!("{label}:"));
        }
    }
    text + "*** Done ***\n"
}

/// The same as members of `otherData`, each after a comma: `"Agent2.MarketingName":"..."`.
pub fn members(view: &View) -> String {
    let mut text = String::new();
    for (number, agent) in agents(view) {
        for (label, value) in facts(agent) {
            let key = label.replace(' ', "");
            let _ = write!(text, ",\n\"Agent{number}.{key}\":{}", Text(&value));
        }
    }
    text
}

/// Each once, however many processes saw it, numbered from 1.
fn agents<'a>(view: &View<'a>) -> impl Iterator<Item = (usize, &'a Agent)> {
    let agents = view.definitions.agents().map(|agent| (agent.node, agent));
    (1..).zip(BTreeMap::from_iter(agents).into_values())
}

fn facts(agent: &Agent) -> Vec<(&'static str, String)> {
    let mut facts = vec![
        ("Name", agent.name.clone()),
        ("Marketing Name", agent.product.clone()),
        ("Vendor Name", agent.vendor.clone()),
        ("Node", agent.node.to_string()),
        ("Device Type", names::agent_type(agent.kind).into()),
    ];
    for (index, (label, name)) in PROPERTIES.into_iter().enumerate() {
        match agent.properties.get(name) {
            Some(value) if agent.kind == AgentKind::Gpu && index >= FIRST_WITH_HEX => {
                facts.push((label, format!("{value}({value:#x})")))
            }
            Some(value @ 1..) => facts.push((label, value.to_string())),
            _ => {}
        }
    }
    facts.extend(agent.simulated.then(|| ("Simulated", "TRUE".into())));
    facts
}
