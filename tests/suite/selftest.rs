//! The checks that `warpmill selftest` prints.

use warpmill::selftest::parts::{families, run_family};
use warpmill::selftest::{self, Check};

use crate::harness::{
    A100, AVX2, AVX512, GTX1080, H100, NEON, On, Outcome, PORTABLE, Suite, TITANX, Target,
};

/// Each module that ships: its name, its oldest architecture and its PTX.
pub const MODULES: &[(&str, u32, &str)] = include!(concat!(env!("OUT_DIR"), "/ptx_modules.rs"));

pub fn register(suite: &mut Suite) {
    suite.on(&[H100], passes_and_runs_every_kernel_that_ships);
    for (index, family) in families().enumerate() {
        // A forced tiling is the same work on every card of a kind, and none on the CPU.
        let targets: &[Target] = match family {
            "tiles" => &[TITANX, Target::Gpu],
            _ => &[AVX512, AVX2, NEON, PORTABLE, TITANX, GTX1080, A100, Target::Gpu],
        };
        suite.named(&format!("selftest::{family}"), targets, move |on| {
            assert_all_pass(&run_family(&on.device, index)?);
            Ok(())
        });
    }
}

fn assert_all_pass(checks: &[Check]) {
    let failed: Vec<_> = checks.iter().filter(|check| !check.passed()).collect();
    assert!(!checks.is_empty() && failed.is_empty(), "{failed:#?}");
}

fn passes_and_runs_every_kernel_that_ships(on: &On) -> Outcome {
    assert_all_pass(&selftest::run(&on.device)?.collect::<Vec<_>>());
    let ran = on.machine().ok_or("not simulated")?.counters().kernels;
    let entries = MODULES.iter().flat_map(|(.., ptx)| ptx.split(".entry ").skip(1));
    let shipped: Vec<_> = entries.filter_map(|entry| entry.split('(').next()).collect();
    let missed: Vec<_> = shipped.iter().filter(|name| !ran.contains_key(**name)).collect();
    assert!(shipped.len() >= ran.len() && missed.is_empty(), "no check runs {missed:?}");
    Ok(())
}
