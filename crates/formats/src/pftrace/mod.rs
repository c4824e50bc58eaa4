//! Perfetto's own format.

mod packets;
mod proto;
mod wire;

use std::path::{Path, PathBuf};

use self::packets::Packets;
use crate::view::View;
use crate::{ExportError, ExportOptions, Source, timeline};

/// Writes `<prefix>_results.pftrace` in `folder`, and returns its path.
pub fn write(
    source: &Source,
    folder: &Path,
    prefix: &str,
    options: &ExportOptions,
) -> Result<PathBuf, ExportError> {
    let path = folder.join(format!("{prefix}_results.pftrace"));
    timeline::write(&View::new(source, options), folder, path, Packets::new)
}
