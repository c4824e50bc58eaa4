//! Carries the shared libraries inside the binary, so that one installed file is a whole tool.
//!
//! The build script compiles them. Loading them into a program is left to the caller.

use std::path::PathBuf;

use wavetap_unpack::File;
pub use wavetap_unpack::{Unfit, UnpackError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// The hooks that run inside a traced program.
    Agent,
    VirtualGpu,
    /// Stands in for both of AMD's ROCTx libraries.
    Roctx,
    /// The C library for tools, which itself carries the agent and the tool host.
    #[cfg(feature = "rocattach")]
    RocAttach,
}

impl Library {
    pub fn file_name(self) -> &'static str {
        self.file().name
    }

    pub fn bytes(self) -> &'static [u8] {
        self.file().bytes
    }

    /// See [`File::unpack`].
    pub fn unpack(self) -> Result<PathBuf, UnpackError> {
        self.file().unpack()
    }

    pub fn file(self) -> &'static File {
        macro_rules! embedded {
            ($name:literal) => {
                embedded!($name, concat!("libwavetap_", $name, ".so"))
            };
            ($name:literal, $file_name:expr) => {{
                static FILE: File = File {
                    name: $file_name,
                    hash: include_str!(concat!(env!("OUT_DIR"), "/", $name, ".hash")),
                    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".so")),
                };
                &FILE
            }};
        }
        match self {
            Self::Agent => embedded!("agent"),
            Self::VirtualGpu => embedded!("vgpu"),
            Self::Roctx => embedded!("roctx", "librocprofiler-sdk-roctx.so.1"),
            #[cfg(feature = "rocattach")]
            Self::RocAttach => embedded!("rocattach", "librocprofiler-sdk-rocattach.so.1"),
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
