//! Says so when the program's runtime is too old for the GPU, which it would pass over without a word.

use std::collections::BTreeSet;
use std::fs;

use memchr::memmem;

use crate::config::{MODELS, Model};
use crate::os;

const RUNTIME: &str = "/libhsa-runtime64";

/// A runtime holds the name of each GPU that it knows. One that cannot be read is not judged.
pub fn check(model: &Model) {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let paths = maps
        .lines()
        .filter_map(|line| line.get(line.find('/')?..))
        .filter(|path| path.contains(RUNTIME));
    for path in BTreeSet::from_iter(paths) {
        let Ok(runtime) = fs::read(path) else {
            continue;
        };
        let knows = |name: &&str| memmem::find(&runtime, name.as_bytes()).is_some();
        let chosen = model.target.name();
        if knows(&chosen) {
            continue;
        }
        let names = MODELS.iter().map(|model| model.target.name());
        let known = Vec::from_iter(names.filter(knows)).join(" or ");
        if !known.is_empty() {
            os::say(format_args!(
                "{path:?} does not know {chosen}, so it will find no GPU\n\
                 help: simulate {known} instead, or use a newer ROCm"
            ));
        }
    }
}
