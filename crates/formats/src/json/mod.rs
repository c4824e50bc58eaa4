//! JSON.

mod text;

pub(crate) use self::text::Text;
