//! Kernel names as people read them.

use crate::model::Kernel;

impl Kernel {
    /// The symbol without `.kd`, demangled. One that cannot be demangled stays as it is.
    pub fn name(&self) -> String {
        let symbol = self.symbol.strip_suffix(".kd").unwrap_or(&self.symbol);
        demangle(symbol).unwrap_or_else(|| symbol.to_owned())
    }
}

fn demangle(symbol: &str) -> Option<String> {
    // Without this, a kernel in C named `f` would be read as the type `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok()
}
