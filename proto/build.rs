//! Generates the `vipd.v1` code with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=vipd");
    let files = protox::compile(["vipd/v1/vipd.proto"], ["."])?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("vipd.v1.bin"), files.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_transport(false)
        // A server written against this release must still compile when calls are added.
        .generate_default_stubs(true)
        .compile_fds(files)?;
    Ok(())
}
