//! Which format a network is written in, and the frozen files of format 2.

#[path = "../fixtures/format-2/run.rs"]
mod run;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use warpmill::Activation::{self, Identity, Relu};
use warpmill::store::{Checkpoint, Model};
use warpmill::train::TrainingState;
use warpmill::{Adam, Device, Mlp, OptimizerState, Result, Stream};

use crate::harness::{EACH_BACKEND, On, Outcome, Suite, Target, assert_fails};
use crate::parameters::{assert_close, values};

pub fn register(suite: &mut Suite) {
    suite.once(a_file_has_the_lowest_format_that_holds_it);
    suite.once(files_are_written_again_byte_for_byte);
    suite.on(EACH_BACKEND, the_model_predicts_what_it_does_in_pytorch);
    suite.on(EACH_BACKEND, a_weighted_run_resumes_within_an_epoch);
    suite.on(EACH_BACKEND, an_optimizer_goes_on_from_its_file);
    suite.once(damaged_nodes_are_named);
    suite.once(damaged_states_are_refused);
}

const MODEL: &[u8] = include_bytes!("../fixtures/format-2/model.safetensors");
const CHECKPOINT: &[u8] = include_bytes!("../fixtures/format-2/checkpoint.safetensors");
const OPTIMIZER: &[u8] = include_bytes!("../fixtures/format-2/optimizer.safetensors");

fn file(bytes: &[u8]) -> Outcome<NamedTempFile> {
    let file = NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    Ok(file)
}

/// The header and the data.
fn split(bytes: &[u8]) -> Outcome<(Value, &[u8])> {
    let (header, data) = bytes[8..].split_at(u64::from_le_bytes(bytes[..8].try_into()?) as usize);
    Ok((serde_json::from_slice(header)?, data))
}

/// A copy of `bytes` that has `value` at the JSON `pointer` within the metadata under `key`.
fn changed(bytes: &[u8], key: &str, pointer: &str, value: Value) -> Outcome<NamedTempFile> {
    let (mut header, data) = split(bytes)?;
    let text = &mut header["__metadata__"][key];
    let mut record: Value = serde_json::from_str(text.as_str().ok_or("no such key")?)?;
    *record.pointer_mut(pointer).ok_or("no such field")? = value;
    *text = record.to_string().into();
    let header = header.to_string().into_bytes();
    file(&[&(header.len() as u64).to_le_bytes()[..], &header, data].concat())
}

/// The kernels that wrote the files must give the same bits, and the others agree up to rounding.
#[track_caller]
fn assert_agree(on: &On, found: &[Vec<f32>], frozen: &[Vec<f32>]) {
    match cfg!(target_arch = "x86_64") && matches!(on.target, Target::Cpu("portable")) {
        true => assert_eq!(found, frozen),
        false => assert_close(found, frozen),
    }
}

fn a_file_has_the_lowest_format_that_holds_it() -> Outcome {
    let (stream, file) = (&Device::cpu().stream()?, NamedTempFile::new()?);
    let plain = |activation| Mlp::builder(2).dense(2, activation).dropout(0.1).dense(2, Identity);
    let new = [Activation::Selu, Activation::Mish, Activation::Softplus, Activation::Sine];
    let activations = Activation::ALL.iter().map(|it| (plain(*it), new.contains(it)));
    let relu = || plain(Relu);
    let nodes = [relu().without_bias(), relu().scale(), relu().layer_norm(), relu().add_skip(0)];
    for (builder, is_new) in activations.chain(nodes.map(|it| (it, true))) {
        let mlp = builder.build(stream)?;
        mlp.save(stream, &file)?;
        let version = split(&fs::read(&file)?)?.0["__metadata__"]["format_version"].take();
        assert_eq!(version, if is_new { "2" } else { "1" }, "{:?}", mlp.nodes());
        assert_eq!(Model::read(&file)?, Model::of(&mlp, stream)?);
    }
    Ok(())
}

/// Those of format 1 are the release's. A model has gained only its checksum.
fn files_are_written_again_byte_for_byte() -> Outcome {
    type Rewrite = fn(&Path) -> Result<()>;
    let model: Rewrite = |path| {
        let (read, stream) = (Model::read(path)?, Device::cpu().stream()?);
        let mut model = Model::of(&read.build(&stream)?, &stream)?;
        model.notes = read.notes;
        model.write(path)
    };
    let checkpoint: Rewrite = |path| Checkpoint::read(path)?.write(path);
    let cases: [(&[u8], Rewrite); 7] = [
        (include_bytes!("../fixtures/format-1/adam.model.safetensors"), model),
        (include_bytes!("../fixtures/format-1/sgd.checkpoint.safetensors"), checkpoint),
        (include_bytes!("../fixtures/format-1/adam.checkpoint.safetensors"), checkpoint),
        (include_bytes!("../fixtures/format-1/best.checkpoint.safetensors"), checkpoint),
        (MODEL, model),
        (CHECKPOINT, checkpoint),
        (OPTIMIZER, |path| OptimizerState::read(path)?.write(path)),
    ];
    for (bytes, rewrite) in cases {
        let file = file(bytes)?;
        rewrite(file.path())?;
        let written = fs::read(&file)?;
        let ((mut header, data), frozen) = (split(&written)?, split(bytes)?);
        if frozen.0["__metadata__"].get("crc32").is_none() {
            header["__metadata__"]
                .as_object_mut()
                .and_then(|it| it.remove("crc32"))
                .ok_or("no sum")?;
            assert_eq!((header, data), frozen);
        } else {
            assert!(written == bytes, "{header}, not {}", frozen.0);
        }
    }
    Ok(())
}

fn the_model_predicts_what_it_does_in_pytorch(On { stream, .. }: &On) -> Outcome {
    let mut pytorch: Value =
        serde_json::from_str(include_str!("../fixtures/format-2/pytorch.json"))?;
    let mut floats = |key: &str| serde_json::from_value::<Vec<f32>>(pytorch[key].take());
    let (input, expected) = (stream.upload(&floats("input")?)?, floats("outputs")?);
    let (mut mlp, mut outputs) = (Mlp::load(stream, file(MODEL)?)?, stream.zeros(expected.len())?);
    assert_eq!(mlp.nodes(), run::network(stream)?.nodes());
    mlp.predict(stream, &input, &mut outputs)?;
    assert_close(&[stream.download(&outputs)?], &[expected]);
    Ok(())
}

/// The parameters at the end of the run, and then every epoch's loss.
fn finish(stream: &Stream, state: Option<TrainingState>) -> Result<Vec<Vec<f32>>> {
    let trainer = state.into_iter().fold(run::trainer(stream)?, |it, state| it.resume(state));
    let mut session = trainer.start(&run::data()?)?;
    while session.next_epoch(|_| std::ops::ControlFlow::Continue(()))?.is_some() {}
    let losses = session.history().iter().map(|epoch| epoch.training.loss as f32).collect();
    Ok([values(stream, &session.finish()?)?, vec![losses]].concat())
}

fn a_weighted_run_resumes_within_an_epoch(on: &On) -> Outcome {
    let (stream, model, file) = (&on.stream, Model::read(file(MODEL)?)?, file(CHECKPOINT)?);
    let mut frozen = values(stream, &model.build(stream)?)?;
    frozen.push(serde_json::from_str(&model.notes["losses"])?);
    assert_agree(on, &finish(stream, Some(Checkpoint::read(&file)?.state))?, &frozen);

    Checkpoint::new(run::stopped(stream)?).write(&file)?;
    assert_eq!(finish(stream, Some(Checkpoint::read(&file)?.state))?, finish(stream, None)?);
    Ok(())
}

fn an_optimizer_goes_on_from_its_file(on: &On) -> Outcome {
    let (stream, state) = (&on.stream, OptimizerState::read(file(OPTIMIZER)?)?);
    assert_eq!(state.steps(), 2);
    let (mut unbroken, mut adam) = run::stepped(stream)?;
    let (mut mlp, mut restored) = (unbroken.copy_to(stream)?, Adam::new(0.02).epsilon(1e-4));
    restored.write_state(stream, &mlp, &state)?;
    run::step(stream, &mut unbroken, &mut adam)?;
    run::step(stream, &mut mlp, &mut restored)?;
    assert_agree(on, &values(stream, &mlp)?, &values(stream, &unbroken)?);
    Ok(())
}

fn damaged_nodes_are_named() -> Outcome {
    let cases = [
        ("", json!([]), "at least one layer"),
        ("", json!({}), "metadata is damaged"),
        ("/0/kind", json!("convolution"), "convolution"),
        ("/0/activation", json!("swish"), "\"swish\" is unknown"),
        ("/0/inputs", json!(0), "scale 0 is 0 by 0"),
        ("/0/inputs", json!(u64::MAX), "a width is 1 to"),
        ("/1/inputs", json!(5), "layer 0 takes 5, but is given 3"),
        ("/1/outputs", json!(-4), "metadata is damaged"),
        ("/1/dropout", json!(1.5), "layer 0 has dropout 1.5"),
        ("/1/bias", json!(false), "\"2.bias\" belongs to no node"),
        ("/2/epsilon", json!(0), "layer norm 0 has epsilon 0"),
        ("/2/epsilon", json!(null), "metadata is damaged"),
        ("/2/kind", json!("scale"), "\"4.bias\" belongs to no node"),
        ("/5/skip", json!(99), "residual 0 adds activation 99"),
        ("/5/skip", json!(0), "residual 0 adds rows of 3 to rows of 4"),
        ("/6/bias", json!(true), "lacks the tensor \"12.bias\""),
        ("/11/outputs", json!(1 << 24), "\"22.weight\" has the shape [2, 4]"),
    ];
    for (pointer, value, words) in cases {
        assert_fails(Model::read(changed(MODEL, "layers", pointer, value)?), &[words]);
    }
    assert_fails(Model::read(changed(MODEL, "format_version", "", json!(4))?), &["a newer one"]);
    assert_fails(Model::read(changed(MODEL, "format_version", "", json!(1))?), &["0.weight"]);
    Ok(())
}

fn damaged_states_are_refused() -> Outcome {
    for (key, pointer) in [("layers", "/5/skip"), ("training", "/weights/0")] {
        assert_fails(Checkpoint::read(changed(CHECKPOINT, key, pointer, json!(3))?), &["checksum"]);
    }
    let miscounted = changed(OPTIMIZER, "optimizer", "/steps", json!(3))?;
    assert_fails(OptimizerState::read(miscounted), &["checksum"]);
    assert_fails(OptimizerState::read(file(&OPTIMIZER[..OPTIMIZER.len() - 4])?), &["truncated"]);
    assert_fails(OptimizerState::read(file(CHECKPOINT)?), &["not an optimizer's state"]);
    assert_fails(Checkpoint::read(file(OPTIMIZER)?), &["not a checkpoint"]);
    assert_fails(Model::read(file(OPTIMIZER)?), &["an optimizer's state, not a model"]);

    let noted = file(MODEL)?;
    let mut model = Model::read(&noted)?;
    model.notes.insert("optimizer".into(), "adam".into());
    model.write(&noted)?;
    assert_eq!(Model::read(&noted)?, model);
    assert_fails(OptimizerState::read(&noted), &["not an optimizer's state"]);
    Ok(())
}
