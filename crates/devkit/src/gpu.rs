//! Tells whether this machine has an AMD GPU.

use std::fs::{self, File};

/// The architecture of the first real GPU, such as `gfx942`, if this user can open the driver.
pub fn real_gpu() -> Option<String> {
    File::options()
        .read(true)
        .write(true)
        .open("/dev/kfd")
        .ok()?;
    let nodes = "/sys/devices/virtual/kfd/kfd/topology/nodes";
    (0..)
        .map(|node| std::path::PathBuf::from(format!("{nodes}/{node}")))
        .take_while(|node| node.exists())
        // A container cannot read the nodes of the GPUs that it was not given.
        .filter_map(|node| fs::read_to_string(node.join("properties")).ok())
        .find_map(|properties| architecture(&properties))
}

fn architecture(properties: &str) -> Option<String> {
    let field = |line: &str| line.strip_prefix("gfx_target_version ")?.parse().ok();
    let version: u32 = properties.lines().find_map(field)?;
    let (major, minor, step) = (version / 10_000, version / 100 % 100, version % 100);
    (version != 0).then(|| format!("gfx{major}{minor:x}{step:x}"))
}

#[test]
fn names_the_architecture_of_a_node() {
    let node = |version| architecture(&format!("simd_count 4\ngfx_target_version {version}\n"));
    assert_eq!(node(90010).as_deref(), Some("gfx90a"));
    assert_eq!(node(90402).as_deref(), Some("gfx942"));
    assert_eq!(node(110001).as_deref(), Some("gfx1101"));
    assert_eq!(node(0), None);
}
