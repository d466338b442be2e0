//! The config file.

pub mod probe;
pub mod table;
pub mod value;
