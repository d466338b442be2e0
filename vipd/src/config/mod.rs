//! The config file.

pub mod host;
pub mod probe;
pub mod table;
pub mod value;
