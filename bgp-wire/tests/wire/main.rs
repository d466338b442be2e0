//! The crate's tests through its public API, in one executable.

mod bfd;
mod corpus;
mod messages;
mod packing;
mod properties;
mod rfc6793;
mod rfc7606;
mod round_trip;
mod support;
