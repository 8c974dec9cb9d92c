//! Names the shared library, and sets `cfg(sim)` as the Rust library's build script does.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Without a name of its own, programs would record the path that they found it by.
    match env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux") => println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libwarpmill.so"),
        Ok("macos") => {
            println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libwarpmill.dylib");
        }
        _ => {}
    }

    println!("cargo::rustc-check-cfg=cfg(sim)");
    if cfg!(feature = "sim") && env::var_os("DEP_WARPMILL_CPU_ONLY").is_none() {
        println!("cargo::rustc-cfg=sim");
    }
}
