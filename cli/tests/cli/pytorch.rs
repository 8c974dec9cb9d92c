//! The flags against PyTorch's values, from `fixtures/torch_model.py`.

use serde_json::Value;

use crate::samples::{assert_close, fixture, logged, numbers, probabilities};
use crate::sandbox::Sandbox;

fn prepare() -> (Sandbox, Value) {
    let (sandbox, wanted) =
        (Sandbox::new(), serde_json::from_slice::<Value>(&fixture("pytorch.json")).unwrap());
    let lines = wanted["table"].as_array().unwrap().iter().map(|line| line.as_str().unwrap());
    sandbox.write("table.csv", lines.collect::<Vec<_>>().join("\n"));
    sandbox.write("torch.safetensors", fixture("pytorch.safetensors"));
    (sandbox, wanted)
}

fn losses_agree(device: &str) {
    let (sandbox, wanted) = prepare();
    let common = "--data table.csv --init torch.safetensors --validation 0 --no-shuffle --noplot";
    for (flags, losses) in wanted["runs"].as_object().unwrap() {
        sandbox.run(&format!("train {common} -b 4 -e 4 -f 4 {device} {flags}"));
        assert_close(&logged(&sandbox, "result", "main/loss"), &numbers(losses), 1e-5);
    }
}

#[test]
fn losses_agree_on_the_cpu() {
    losses_agree("--gpu -1");
}

#[cfg(sim)]
#[test]
fn losses_agree_on_a_simulated_card() {
    losses_agree("--simulate gtx1080");
}

#[test]
fn its_model_predicts_the_same() {
    let (sandbox, wanted) = prepare();
    let flags = "--activation tanh --ignore u,v,w,p,q,r";
    let run = sandbox.run(&format!("predict --model torch.safetensors --data table.csv {flags}"));
    assert_close(&probabilities(&run.stdout), &numbers(&wanted["tanh_probabilities"]), 1e-6);
}
