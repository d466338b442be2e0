//! Speakers that talk to each other over loopback.

mod abuse;
mod bfd;
mod lifecycle;
mod security;
mod support;
