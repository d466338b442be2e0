//! The config file.

pub mod table;
pub mod value;
