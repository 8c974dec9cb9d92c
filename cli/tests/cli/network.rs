//! The flags for networks that are more than plain dense layers, and for their first weights.

use warpmill::store::Model;
use warpmill::{Activation, Device, Init, Mlp, MlpBuilder};

use crate::samples::{PETS, logged, with_pets};
use crate::sandbox::Sandbox;

const EXTENDED: &str = "--input-scale --layer-norm --residual --no-bias --activation gelu";
/// The inputs and outputs that `pets.csv` needs.
const INPUTS: usize = 5;
const OUTPUTS: usize = 3;

/// Asserts that the model in `folder` has the nodes and the first weights of `wanted`.
#[track_caller]
fn assert_is(sandbox: &Sandbox, folder: &str, wanted: MlpBuilder) {
    let stream = Device::cpu().stream().unwrap();
    let wanted = wanted.build(&stream).unwrap();
    let saved = Mlp::load(&stream, sandbox.path(folder).join("model.safetensors")).unwrap();
    assert_eq!(saved.nodes(), wanted.nodes());
    for name in wanted.parameters().iter().map(|parameter| parameter.name()) {
        let [got, wanted] = [&saved, &wanted].map(|mlp| mlp.read_parameter(&stream, name).unwrap());
        assert_eq!(got, wanted, "{name}");
    }
}

fn extended(dropout: f32) -> MlpBuilder {
    let hidden = |builder: MlpBuilder| {
        let builder = builder.dense(8, Activation::Identity).without_bias().layer_norm();
        builder.activation(Activation::Gelu).dropout(dropout)
    };
    let builder = hidden(Mlp::builder(INPUTS).scale()).residual(hidden);
    builder.dense(OUTPUTS, Activation::Identity).without_bias()
}

#[test]
fn the_flags_build_the_network_that_the_manual_describes() {
    let sandbox = with_pets();
    let untrained = format!("{PETS} -e 1 --lr 0");
    let run = sandbox.run(&format!("{untrained} {EXTENDED} --weight-init he --zero-last-layer"));
    assert_is(&sandbox, "result", extended(0.0).init(Init::He).layer_init(Init::Zeros));
    let summary = "# unit: 8\n\
                   # with: a learned scale, LayerNorm, residual connections, layers with no bias\n\
                   # first weights: he, zeros in the last layer\n";
    assert!(run.stdout.contains(summary), "{}", run.stdout);

    sandbox.run(&format!("{untrained} --init result --activation gelu --dropout 0.25 -o more"));
    assert_is(&sandbox, "more", extended(0.25).init(Init::He).layer_init(Init::Zeros));

    for (flags, init) in [
        ("lecun", Init::LeCun),
        ("xavier", Init::Xavier),
        ("zeros", Init::Zeros),
        ("siren", Init::Siren { frequency: 30.0 }),
        ("siren --siren-frequency 5", Init::Siren { frequency: 5.0 }),
    ] {
        let run = sandbox.run(&format!("{untrained} --activation sine --weight-init {flags}"));
        assert_eq!(run.stderr.contains("all start at zero"), init == Init::Zeros);
        let hidden = Mlp::builder(INPUTS).dense(8, Activation::Sine).dense(8, Activation::Sine);
        assert_is(&sandbox, "result", hidden.dense(OUTPUTS, Activation::Identity).init(init));
    }
}

#[test]
fn an_extended_network_learns_resumes_and_predicts() {
    let sandbox = with_pets();
    let flags = format!("{PETS} {EXTENDED} --dropout 0.1 --weight-init xavier");
    sandbox.run(&format!("{flags} -e 12 -o whole"));
    assert!(logged(&sandbox, "whole", "validation/main/accuracy")[11] > 0.9);
    sandbox.run(&format!("{flags} -e 4 -o parts"));
    let without_flags = sandbox.run(&format!("{PETS} -e 8 -r parts"));
    assert!(without_flags.stdout.contains("LayerNorm"));
    let resumed = sandbox.run(&format!("{flags} -e 12 -r parts"));
    assert!(!resumed.stderr.contains("warning"), "{}", resumed.stderr);
    assert!(sandbox.read("whole/model.safetensors") == sandbox.read("parts/model.safetensors"));
    sandbox.refuse(&format!("{flags} -r parts --weight-init he"), 1, "other first weights");
    sandbox.refuse(&format!("{flags} -r parts --activation tanh"), 1, "activation is gelu");
    sandbox.refuse(&format!("{flags} -r parts --dropout 0.3"), 1, "cannot be resumed");

    let predict = "predict -g -1 --model whole --data pets.csv";
    let run = sandbox.run(predict);
    assert!(run.stderr.contains("accuracy 0.9") || run.stderr.contains("accuracy 1 "));
    assert_eq!(sandbox.run(&format!("{predict} --activation gelu")).stdout, run.stdout);
    sandbox.refuse(&format!("{predict} --activation relu"), 1, "activation is gelu");
}

#[test]
fn network_flags_that_cannot_take_effect_are_refused() {
    let sandbox = with_pets();
    for (flags, words) in [
        ("--hidden 8,8,4 --residual", "hidden layer 3 takes 8 and gives 4"),
        ("--hidden 8 --residual", "two or more hidden layers"),
        ("--hidden none --layer-norm", "needs a hidden layer"),
        ("--hidden 4,1 --layer-norm", "width 1"),
        ("--siren-frequency 3", "needs `--weight-init siren`"),
        ("--weight-init siren", "`--activation sine`"),
        ("--weight-init siren --activation sine --layer-norm", "would undo"),
        ("--weight-init zeros --zero-last-layer", "adds nothing"),
        ("--weight-init he --zero-last-layer --hidden none", "no hidden layer"),
        ("--weight-init he --init result", "--init gives the first weights"),
    ] {
        sandbox.refuse(&format!("train -g -1 --data pets.csv {flags}"), 2, words);
    }
    sandbox.run(&format!("{PETS} -e 1"));
    let model = Model::read(sandbox.path("result/model.safetensors")).unwrap();
    assert!(!model.notes["preprocessing"].contains("weights"));
    for flag in ["--input-scale", "--layer-norm", "--residual", "--no-bias"] {
        for start in ["--init", "--resume"] {
            sandbox.refuse(
                &format!("{PETS} {start} result {flag}"),
                1,
                &format!("leave out {flag}"),
            );
        }
    }
}

#[cfg(sim)]
#[test]
fn a_simulated_card_agrees_with_the_cpu_on_an_extended_network_with_weights() {
    let sandbox = with_pets();
    let loss = "--row-weights weight --class-weights balanced --label-smoothing 0.1";
    let flags = format!("{PETS} {EXTENDED} {loss} --limit 32 -e 2");
    sandbox.run(&format!("{flags} -o cpu"));
    sandbox.run(&format!("{} --simulate gtx1080 -g 0 -o card", flags.replace("-g -1", "")));
    for name in ["main/loss", "validation/main/loss"] {
        let [card, cpu] = ["card", "cpu"].map(|folder| logged(&sandbox, folder, name));
        crate::samples::assert_close(&card, &cpu, 1e-4);
    }
}
