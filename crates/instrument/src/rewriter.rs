//! The entry points: a code object and a probe in, a code object and a manifest out.

use std::collections::HashMap;

use wavetap_isa::{CodeObject, CodeObjectError, Kernel, Metadata, MetadataError};

use crate::analysis::Image;
use crate::emit::{self, Binding, Built, Job};
use crate::image::{self, Segment};
use crate::manifest::{Manifest, Refused, Twin};
use crate::refusal::{Reason, Refusal};
use crate::request::Probe;
use crate::safeguard::Safeguard;

const TOO_LARGE: &str = "the rewritten code would exceed 2 GiB";

/// A parsed code object, whose kernels can be rewritten any number of times.
pub struct Rewriter<'a> {
    bytes: &'a [u8],
    image: Image<'a>,
    metadata: Metadata,
    by_name: HashMap<&'a str, usize>,
    hash: u64,
    omitted: Option<Safeguard>,
}

/// A code object that holds one twin, to be loaded beside the guest's.
#[derive(Clone, Debug)]
pub struct Separate {
    pub bytes: Vec<u8>,
    pub twin: Twin,
}

/// The guest's code object with one more segment, to be loaded in its place.
#[derive(Clone, Debug)]
pub struct Appended {
    pub bytes: Vec<u8>,
    pub manifest: Manifest,
}

/// No kernel of the code object can be rewritten.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    CodeObject(#[from] CodeObjectError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("the code object is already instrumented\nhelp: start from the original")]
    AlreadyInstrumented,
    #[error("cannot add a segment to the code object: {0}")]
    Layout(&'static str),
}

impl Separate {
    /// The one symbol, a variable at the twin's descriptor. It is no kernel's, so that nothing can
    /// launch the twin by name, without a wrapper.
    pub const SYMBOL: &'static str = "wavetap_twin";
}

impl<'a> Rewriter<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Rewriter<'a>, Error> {
        let object = CodeObject::parse(bytes)?;
        if image::is_instrumented(bytes) {
            return Err(Error::AlreadyInstrumented);
        }
        let names = object.kernels.iter().map(|kernel| kernel.name);
        Ok(Rewriter {
            bytes,
            by_name: names.zip(0..).collect(),
            metadata: Metadata::parse(bytes)?,
            image: Image::new(object),
            hash: hash(bytes),
            omitted: None,
        })
    }

    pub fn code_object(&self) -> &CodeObject<'a> {
        &self.image.object
    }

    /// The name of the kernel whose descriptor has this address in the file.
    pub fn kernel_at(&self, descriptor: u64) -> Option<&'a str> {
        let mut kernels = self.image.object.kernels.iter();
        Some(
            kernels
                .find(|kernel| kernel.descriptor_address == descriptor)?
                .name,
        )
    }

    /// Rewrites one kernel of a code object that is loaded at `original_load_base`.
    ///
    /// The twin can be loaded anywhere, and uses the loaded guest's globals.
    pub fn separate(
        &self,
        kernel: &str,
        probe: &Probe,
        original_load_base: u64,
    ) -> Result<Separate, Refusal> {
        let missing = || Reason::NoSuchKernel.because(format!("there is no kernel {kernel:?}"));
        let kernel = &self.image.object.kernels[*self.by_name.get(kernel).ok_or_else(missing)?];
        let binding = Binding::Absolute(original_load_base);
        let built = self.rewrite(kernel, probe, binding, image::SEPARATE_START)?;
        let placed = Segment::new(image::SEPARATE_START, vec![built]);
        let placed = placed.and_then(|(segment, mut twins)| Some((segment, twins.pop()?)));
        let (segment, twin) = placed.ok_or_else(|| Reason::TooLarge.because(TOO_LARGE))?;
        Ok(Separate {
            bytes: image::separate(self.bytes, &segment),
            twin,
        })
    }

    /// Rewrites each kernel whose mangled name is `chosen`.
    pub fn appended(
        &self,
        probe: &Probe,
        mut chosen: impl FnMut(&str) -> bool,
    ) -> Result<Appended, Error> {
        let start = image::appended_start(&self.image.object).map_err(Error::Layout)?;
        let (mut built, mut refused, mut address) = (Vec::new(), Vec::new(), start);
        let mut kernels = Vec::from_iter(&self.image.object.kernels);
        kernels.sort_by_key(|kernel| kernel.entry());
        for kernel in kernels.into_iter().filter(|kernel| chosen(kernel.name)) {
            match self.rewrite(kernel, probe, Binding::Relative, address) {
                Ok(twin) => {
                    address += twin.code.len() as u64;
                    built.push(twin);
                }
                Err(refusal) => refused.push(Refused {
                    kernel: kernel.name.into(),
                    refusal,
                }),
            }
            if address - start > i32::MAX as u64 {
                return Err(Error::Layout(TOO_LARGE));
            }
        }
        let (segment, twins) = Segment::new(start, built).ok_or(Error::Layout(TOO_LARGE))?;
        let manifest = Manifest {
            input_hash: self.hash,
            probe: probe.to_string(),
            twins,
            refused,
        };
        let bytes = image::appended(self.bytes, &segment, &manifest).map_err(Error::Layout)?;
        Ok(Appended { bytes, manifest })
    }

    /// Leaves out something that correct code needs, so that a test can show that it is missed.
    #[doc(hidden)]
    pub fn without(mut self, safeguard: Safeguard) -> Self {
        self.omitted = Some(safeguard);
        self
    }

    fn rewrite(
        &self,
        kernel: &Kernel,
        probe: &Probe,
        binding: Binding,
        address: u64,
    ) -> Result<Built, Refusal> {
        let note = self.metadata.kernel(kernel.name).ok_or_else(|| {
            Reason::NoMetadata
                .because("it has no metadata, so the size of its arguments is unknown")
        })?;
        let identity = format!("{} {} {probe}", self.hash, kernel.descriptor_address);
        emit::rewrite(&Job {
            image: &self.image,
            kernel,
            note,
            probe,
            binding,
            address,
            variant: hash(identity.as_bytes()) as u32,
            omitted: self.omitted,
        })
    }
}

impl Manifest {
    /// The manifest that [`Rewriter::appended`] left in a code object.
    pub fn read(code_object: &[u8]) -> Option<Manifest> {
        serde_json::from_slice(image::manifest(code_object)?).ok()
    }
}

fn hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}
