//! Sets `cfg(sim)` as the library's build script does.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(sim)");
    if std::env::var_os("DEP_WARPMILL_CPU_ONLY").is_none() {
        println!("cargo::rustc-cfg=sim");
    }
}
