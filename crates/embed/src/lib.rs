//! Carries the shared libraries inside the binary, so that one installed file is a whole tool.
//!
//! The build script compiles them. Loading them into a program is left to the caller.

mod unpack;

use std::path::PathBuf;

pub use unpack::{Unfit, UnpackError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// The hooks that run inside a traced program.
    Agent,
    VirtualGpu,
}

impl Library {
    pub fn file_name(self) -> &'static str {
        self.file().name
    }

    pub fn bytes(self) -> &'static [u8] {
        self.file().bytes
    }

    /// Returns the path of a copy that is fit for `LD_PRELOAD`, and that no other user can change.
    ///
    /// The first call writes it to the user's cache folder, or failing that to a runtime or
    /// temporary one. The copy stays, since a program's descendants may load it much later.
    pub fn unpack(self) -> Result<PathBuf, UnpackError> {
        self.file().unpack_into_first_of(unpack::places())
    }

    fn file(self) -> &'static unpack::File {
        macro_rules! embedded {
            ($name:literal) => {{
                static FILE: unpack::File = unpack::File {
                    name: concat!("libwavetap_", $name, ".so"),
                    hash: include_str!(concat!(env!("OUT_DIR"), "/", $name, ".hash")),
                    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".so")),
                };
                &FILE
            }};
        }
        match self {
            Self::Agent => embedded!("agent"),
            Self::VirtualGpu => embedded!("vgpu"),
        }
    }
}

#[test]
fn each_library_unpacks_to_its_own_shared_object() {
    let [agent, gpu] = [Library::Agent, Library::VirtualGpu].map(|library| {
        let path = library.unpack().unwrap();
        assert!(library.bytes().starts_with(b"\x7fELF"));
        assert!(std::fs::read(&path).unwrap() == library.bytes());
        path
    });
    assert_ne!(agent, gpu);
}
