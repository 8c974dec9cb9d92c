//! Builds the static `libcuda.a` that satisfies cust's `-lcuda`.

fn main() {
    println!("cargo::rerun-if-changed=shim");
    let is = |name, value| std::env::var(name).is_ok_and(|found| found == value);
    if !(is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_POINTER_WIDTH", "64")) {
        return;
    }

    let entry_points = include_str!("shim/entry_points.def")
        .lines()
        .filter(|line| line.starts_with("WORDS(") || line.starts_with("ENTRY("))
        .count()
        .to_string();
    println!("cargo::rustc-env=ENTRY_POINTS={entry_points}");

    // The whole archive, so that a toolkit's stub on the link path has nothing left to supply.
    cc::Build::new()
        .file("shim/entry_points.c")
        .std("gnu11")
        .opt_level(1)
        .debug(false)
        .define("ENTRY_POINTS", entry_points.as_str())
        .link_lib_modifier("+whole-archive")
        .compile("cuda");
}
