//! Answers the requests that the runtime makes on the device files.

mod abi;
mod kfd;
mod render;
mod request;
mod svm;

pub use request::Request;

use crate::driver::Driver;
use crate::os::{self, Errno};

const KFD: u8 = b'K';
const RENDER: u8 = b'd';

impl Request<'_> {
    pub fn serve(self, driver: &'static Driver) -> Result<(), Errno> {
        match self.family {
            KFD => kfd::serve(driver, self),
            _ => render::serve(driver, self),
        }
    }
}

/// Refuses something that a real driver does, and says so.
fn unsupported(what: std::fmt::Arguments<'_>) -> Errno {
    os::say(format_args!("the virtual GPU does not support {what}"));
    Errno(libc::EOPNOTSUPP)
}
