//! `warpmill doctor`.

use serde_json::{Value, json};

use crate::sandbox::{Run, Sandbox};

fn report(arguments: &str, sandbox: &Sandbox, variable: &str, value: &str) -> Value {
    let mut command = sandbox.command(&format!("doctor --json {arguments}"));
    let run = Run::of(command.env_remove("CUDA_VISIBLE_DEVICES").env(variable, value));
    assert_eq!(run.status, Some(0), "{}", run.stderr);
    serde_json::from_str(&run.stdout).unwrap()
}

#[test]
fn it_reports_with_or_without_a_driver() {
    let sandbox = Sandbox::new();
    let text = sandbox.run("doctor --threads 1").stdout;
    assert!(
        ["CPU: ", "1 on ", "Driver: ", "cuBLAS:", "NCCL:"].iter().all(|s| text.contains(s)),
        "{text}"
    );

    let report = report("", &sandbox, "WARPMILL_ISA", "imaginary");
    assert_ne!(report["driver"]["cuda_version"].is_null(), report["driver"]["problem"].is_null());
    assert!(report["advice"][0].as_str().unwrap().contains("unset WARPMILL_ISA"));
}

#[test]
#[cfg(sim)]
fn every_copy_of_a_library_is_listed() {
    let sandbox = Sandbox::new();
    sandbox.write("old/libcublas.so.11", "");
    sandbox.write("new/libcublas.so.13", "");
    let report = report("--simulate h100", &sandbox, "LD_LIBRARY_PATH", "old:new");
    let copy = |path, version| json!({ "path": path, "version": version, "source": "LD_LIBRARY_PATH", "used_by": [] });
    let copies = report["cublas"]["copies"].as_array().unwrap();
    assert!(copies.contains(&copy("old/libcublas.so.11", "11")), "{copies:?}");
    assert!(copies.contains(&copy("new/libcublas.so.13", "13")), "{copies:?}");
    assert!(report["advice"].to_string().contains("several versions of cuBLAS"));
}

#[test]
#[cfg(sim)]
fn simulated_cards_obey_cuda_visible_devices() {
    let cards = "--simulate titanx,gtx1080,a100";
    let report = report(cards, &Sandbox::new(), "CUDA_VISIBLE_DEVICES", "2,0");
    let gpus = report["gpus"].as_array().unwrap();
    assert_eq!(Value::from_iter(gpus.iter().map(|gpu| gpu["sm"].clone())), json!([80, 52]));
    assert_eq!(report["driver"]["simulated"], json!(true));
}
