//! Compiles `tracer/`, which the gate carries within itself and the CUDA driver loads into a target.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=tracer");
    let library = PathBuf::from(env::var("OUT_DIR")?).join("libtracer.so");
    let target = env::var("TARGET")?;
    // CUDA runs nowhere else that the gate does.
    if !target.ends_with("linux-gnu") {
        return Ok(std::fs::write(library, [])?);
    }

    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["tracer/lib.rs", "--edition=2024", "--crate-name=tracer", "--crate-type=cdylib", "--target", &target]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols", "-o"]).arg(library);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if rustc.status()?.success() { Ok(()) } else { Err("rustc could not compile the GPU tracer".into()) }
}
