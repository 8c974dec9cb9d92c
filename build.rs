//! Decides whether the build has CUDA, and if so compiles the GPU kernels to PTX.
//!
//! Cargo cannot make a default feature depend on the system. So the features `cuda` and `sim` only
//! ask, and the code tests `cfg(cuda)` and `cfg(sim)`, which are set here where CUDA is supported.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(cuda, sim)");

    #[cfg(feature = "cuda")]
    if is_cuda_supported() {
        println!("cargo::rustc-cfg=cuda");
        if cfg!(feature = "sim") {
            println!("cargo::rustc-cfg=sim");
        }
        return Ok(warpmill_ptx_build::Build::warpmill()
            .snapshot("host/backend/cuda/ptx")
            .run()?);
    }
    // Tells the build scripts of dependents, whose PTX could never be loaded.
    println!("cargo::metadata=cpu_only=1");
    Ok(())
}

/// The condition under which Cargo.toml depends on cust.
#[cfg(feature = "cuda")]
fn is_cuda_supported() -> bool {
    let is = |name, value| std::env::var(name).is_ok_and(|found| found == value);
    is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_POINTER_WIDTH", "64")
}
