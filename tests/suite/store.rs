//! Model files and checkpoints.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use serde_json::json;
use warpmill::selftest::parts::Random;
use warpmill::store::{Checkpoint, Model};
use warpmill::{Activation, Adam, Dataset, Device, Features, Loss, Mlp, Stream, Targets, Trainer};

use crate::harness::{EACH_BACKEND, On, Outcome, Suite};

pub fn register(suite: &mut Suite) {
    suite.on(EACH_BACKEND, a_saved_network_loads_on_another_device);
    suite.once(a_damaged_checkpoint_is_refused_or_right);
    suite.once(a_damaged_model_is_refused_or_right);
    suite.once(preprocessing_survives_a_load_and_a_save);
    suite.once(pytorchs_weights_may_have_any_float_type);
    suite.once(pytorchs_layers_may_have_a_prefix_or_names);
    suite.once(a_sequential_may_have_other_modules_between_its_layers);
    suite.once(what_is_wrong_with_a_file_is_named);
}

fn network(stream: &Stream) -> warpmill::Result<Mlp> {
    let hidden = Mlp::builder(3).dense(5, Activation::Gelu).dropout(0.25);
    hidden.dense(2, Activation::Identity).build(stream)
}

/// A safetensors file whose tensors are all ones, or all -1.5 in a type of another size.
fn write_foreign(
    path: &Path,
    dtype: &str,
    version: Option<&str>,
    shapes: &[(&str, &[usize])],
) -> Outcome {
    let (mut header, mut data) = (json!({}), Vec::new());
    for (name, shape) in shapes {
        let start = data.len();
        let element = match dtype {
            "F16" => vec![0, 0xbe],
            "BF16" => vec![0xc0, 0xbf],
            "F64" => (-1.5f64).to_le_bytes().to_vec(),
            _ => 1f32.to_le_bytes().to_vec(),
        };
        data.extend(element.repeat(shape.iter().product()));
        header[name] = json!({"dtype": dtype, "shape": shape, "data_offsets": [start, data.len()]});
    }
    if let Some(version) = version {
        header["__metadata__"] = json!({"format_version": version});
    }
    let header = header.to_string().into_bytes();
    Ok(fs::write(path, [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat())?)
}

/// Overwrites `path` with damaged copies of itself, and calls `check` on each.
fn try_damage(path: &Path, mut check: impl FnMut()) -> Outcome {
    let (whole, mut random) = (fs::read(path)?, Random::new(1));
    for trial in 0..600 {
        let (mut bytes, at) = (whole.clone(), random.below(whole.len()));
        match trial % 4 {
            0 => bytes.truncate(at),
            1 => bytes[at] = random.pick(b"0129-\",]"),
            _ => bytes[at] ^= 1 << random.below(8),
        }
        fs::write(path, bytes)?;
        check();
    }
    Ok(())
}

fn a_saved_network_loads_on_another_device(on: &On) -> Outcome {
    let (folder, cpu) = (tempfile::tempdir()?, Device::cpu().stream()?);
    let (there, back) = (folder.path().join("there"), folder.path().join("back"));
    let mlp = network(&cpu)?;
    mlp.save(&cpu, &there)?;
    let loaded = Mlp::load(&on.stream, &there)?;
    assert_eq!(Model::of(&loaded, &on.stream)?, Model::of(&mlp, &cpu)?);
    loaded.save(&on.stream, &back)?;
    assert!(fs::read(there)? == fs::read(back)?);
    Ok(())
}

fn a_damaged_checkpoint_is_refused_or_right() -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    let features = Features::Floats((0..12).map(|value| value as f32 / 7.0).collect());
    let data = Dataset::new(features, 3, Targets::Classes(vec![0, 1, 1, 0]))?;
    let trainer =
        Trainer::new(network(&Device::cpu().stream()?)?, Adam::default(), Loss::CrossEntropy);
    let mut session = trainer.batch(1).validation(&data).early_stopping(3).start(&data)?;
    session.next_epoch(|_| ControlFlow::Continue(()))?;
    session.next_epoch(|_| ControlFlow::Break(()))?;
    let mut checkpoint = Checkpoint::new(session.state()?);
    checkpoint.notes.insert("note".into(), "text".into());
    checkpoint.write(&file)?;
    assert_eq!(Checkpoint::read(&file)?, checkpoint);
    try_damage(file.path(), || {
        assert!(Checkpoint::read(&file).ok().is_none_or(|read| read == checkpoint));
    })
}

fn a_damaged_model_is_refused_or_right() -> Outcome {
    let (file, stream) = (tempfile::NamedTempFile::new()?, Device::cpu().stream()?);
    let whole = Model::of(&network(&stream)?, &stream)?;
    whole.write(&file)?;
    try_damage(file.path(), || {
        if let Ok(mut model) = Model::read(&file) {
            // Under a damaged key, the checksum is a note.
            model.notes.clear();
            assert_eq!(model, whole);
        }
    })
}

fn preprocessing_survives_a_load_and_a_save() -> Outcome {
    let (file, stream) = (tempfile::NamedTempFile::new()?, Device::cpu().stream()?);
    assert_eq!(network(&stream)?.preprocessing(), None);
    let mut model = Model::of(&network(&stream)?, &stream)?;
    model.notes.insert("preprocessing".into(), "{}".into());
    model.write(&file)?;
    let loaded = Mlp::load(&stream, &file)?;
    assert_eq!(loaded.preprocessing(), Some("{}"));
    loaded.copy_to(&stream)?.save(&stream, &file)?;
    assert_eq!(Model::read(&file)?, model);
    Ok(())
}

fn pytorchs_weights_may_have_any_float_type() -> Outcome {
    let (file, stream) = (tempfile::NamedTempFile::new()?, Device::cpu().stream()?);
    for dtype in ["F16", "BF16", "F64"] {
        write_foreign(file.path(), dtype, None, &[("0.weight", &[2, 3])])?;
        assert_eq!(Mlp::load(&stream, &file)?.read_layer(&stream, 0)?.weight, [-1.5; 6], "{dtype}");
    }
    Ok(())
}

fn pytorchs_layers_may_have_a_prefix_or_names() -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    let shapes: [&[usize]; 4] = [&[4, 3], &[4, 4], &[4], &[2, 4]];
    let read = |names: [&str; 4]| -> Outcome<Model> {
        write_foreign(
            file.path(),
            "F32",
            None,
            &names.into_iter().zip(shapes).collect::<Vec<_>>(),
        )?;
        Ok(Model::read(&file)?)
    };
    let plain = read(["0.weight", "2.weight", "2.bias", "4.weight"])?;
    assert_eq!(
        read(["m.net.0.weight", "m.net.2.weight", "m.net.2.bias", "m.net.10.weight"])?,
        plain
    );
    assert_eq!(read(["stem.weight", "body.0.weight", "body.0.bias", "head.weight"])?, plain);
    assert!(
        plain.assumes_activations() && !plain.activation(Activation::Tanh).assumes_activations()
    );
    Ok(())
}

fn a_sequential_may_have_other_modules_between_its_layers() -> Outcome {
    let (file, stream) = (tempfile::NamedTempFile::new()?, Device::cpu().stream()?);
    let shapes: [(_, &[_]); 4] =
        [("1.weight", &[4, 3]), ("1.bias", &[4]), ("9.weight", &[2, 4]), ("10.weight", &[1, 2])];
    write_foreign(file.path(), "F32", None, &shapes)?;
    let mlp = Mlp::load(&stream, &file)?;
    let activations: Vec<_> = mlp.layers().iter().map(|layer| layer.activation.name()).collect();
    assert_eq!(activations, ["relu", "identity", "identity"]);
    assert_eq!(mlp.read_layer(&stream, 0)?.bias, [1.0; 4]);
    assert_eq!(mlp.read_layer(&stream, 1)?.bias, [0.0; 2]);
    Ok(())
}

fn what_is_wrong_with_a_file_is_named() -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    let assert_refused = |words: &str| {
        let message = Model::read(&file).unwrap_err().to_string();
        assert!(message.contains(words), "wanted {words:?}: {message}");
    };
    let first: (_, &[_]) = ("0.weight", &[4, 3]);
    let cases: [(_, _, (_, &[_]), _); 8] = [
        ("I32", None, ("0.bias", &[4]), "is I32, not F16"),
        ("F32", Some("4"), ("0.bias", &[4]), "use a newer one"),
        ("F32", None, ("0.bias", &[3]), "shape [3], not [4]"),
        ("F32", None, ("2.weight", &[2, 5]), "takes 5 inputs, but is given 4"),
        ("F32", None, ("1.weight", &[4]), "unlike a `Linear`"),
        ("F32", None, ("1.running_mean", &[4]), "\"1\" is a BatchNorm"),
        ("F32", None, ("1.weight", &[4, 4, 3]), "a convolution"),
        ("F32", None, ("norm.weight", &[4]), "\"norm.weight\" belongs to no `Linear`"),
    ];
    for (dtype, version, second, words) in cases {
        write_foreign(file.path(), dtype, version, &[first, second])?;
        assert_refused(words);
    }
    for (second, words) in [([3, 4], "do not show their order"), ([2, 5], "make no single chain")] {
        write_foreign(file.path(), "F32", None, &[("a.weight", &[4, 3]), ("b.weight", &second)])?;
        assert_refused(words);
    }
    fs::write(&file, b"PK\x03\x04 archive/data.pkl")?;
    assert_refused("pickle");
    Ok(())
}
