//! Path attributes: borrowed and checked when received, owned when they are to be sent.

mod as_path;
mod check;
mod error;
mod raw;
mod set;
mod view;

pub use as_path::AsPathRef;
pub(crate) use check::Scan;
pub use error::{AttributeError, AttributeProblem, Recovery};
pub use raw::{AttributeCode, RawAttribute};
pub(crate) use raw::{EXTENDED_LENGTH, OPTIONAL};
pub use set::{Aggregator, AttributeSet};
pub use view::Attributes;
