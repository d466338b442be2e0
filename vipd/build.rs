//! Has the linker put the functions that a node runs side by side.
//!
//! The kernel maps a program 64 KiB or more at a time, so scattered functions bring most of the
//! others into memory with them.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=code-order.ld");
    let variable = |name| env::var(name).unwrap_or_default();
    // The list is made from the profile `dist`. Only the default linkers are known to read it.
    let is_dist = variable("OPT_LEVEL") == "s";
    let has_own_linker = !variable("RUSTC_LINKER").is_empty()
        || variable("CARGO_ENCODED_RUSTFLAGS").contains("fuse-ld");
    if is_dist && !has_own_linker {
        let folder = variable("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-link-arg-bin=vipd=-T{folder}/code-order.ld");
    }
}
