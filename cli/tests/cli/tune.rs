//! `warpmill tune`.

use crate::sandbox::Sandbox;

#[test]
fn a_simulated_card_runs_every_product_of_a_network_and_stores_nothing() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("tune --simulate h100 --layers 200,40,24,3 -b 8");
    let rows: Vec<&str> = run.stdout.lines().skip(1).collect();
    // Two products forward and two backward, in each precision. The last layer is narrow.
    assert_eq!(rows.len(), 12, "{}", run.stdout);
    for product in ["f32 nn 8x40x200 ", "tf32 nt 8x40x24 ", "stored-bf16 gradient 235x48x8 "] {
        assert!(rows.iter().any(|row| row.starts_with(product)), "{}", run.stdout);
    }
    assert!(rows.iter().all(|row| row.ends_with("(simulated)")), "{}", run.stdout);
    assert!(run.stderr.contains("nothing was timed or stored"), "{}", run.stderr);
    assert!(!sandbox.path("cache").exists());
}

#[test]
fn a_card_without_tensor_cores_tunes_only_f32() {
    let run = Sandbox::new().run("tune --simulate gtx1080 --gemm 3x5x7");
    let rows: Vec<&str> = run.stdout.lines().skip(1).collect();
    assert!(matches!(rows[..], [row] if row.starts_with("f32 nn 3x5x7 ")), "{}", run.stdout);
}

#[test]
fn wrong_requests_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.refuse("tune --gpu -1", 1, "only a GPU");
    sandbox.refuse("tune --simulate h100 --gemm 3x5", 2, "three sizes");
    sandbox.refuse("tune --simulate h100 --layers 784", 2, "inputs and the outputs");
    sandbox.refuse("tune --simulate h100 --gemm 1000000x1x1000000", 1, "out of memory");
}
