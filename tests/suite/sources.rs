//! A data set gives the same run wherever its rows come from.

use std::error::Error as _;
use std::io;

use warpmill::Activation::{Identity, Relu};
use warpmill::{Adam, Dataset, Error, Features, Loss, Mlp, Result, Stream, Targets, Trainer};

use crate::harness::{EACH_BACKEND, On, Outcome, PORTABLE, Suite, assert_fails};
use crate::parameters::values;

pub fn register(suite: &mut Suite) {
    suite.on(EACH_BACKEND, buffers_and_loaders_train_as_stored_rows_do);
    suite.on(EACH_BACKEND, a_subset_trains_as_its_copy_does);
    suite.on(EACH_BACKEND, buffers_are_checked);
    suite.on(&[PORTABLE], what_a_loader_gives_is_checked);
    suite.on(&[PORTABLE], a_loaders_error_keeps_its_source);
}

const ROWS: u32 = 11;

fn row(number: u32) -> ([f32; 2], u32, f32) {
    let x = number as f32;
    ([x.sin(), (3.0 * x).cos()], number % 3, (number % 4) as f32)
}

/// The parameters after two epochs, and every loss and accuracy.
fn run(stream: &Stream, data: &Dataset, loss: Loss) -> Result<(Vec<Vec<f32>>, Vec<String>)> {
    let mlp = Mlp::builder(2).dense(5, Relu).dense(3, Identity).build(stream)?;
    let trainer = Trainer::new(mlp, Adam::new(0.05), loss).batch(4).epochs(2).validation(data);
    let mut metrics = Vec::new();
    let mlp =
        trainer.fit(data, |it| metrics.push(format!("{:?}", (it.training, it.validation))))?;
    Ok((values(stream, &mlp)?, metrics))
}

fn buffers_and_loaders_train_as_stored_rows_do(On { stream, .. }: &On) -> Outcome {
    let features: Vec<_> = (0..ROWS).flat_map(|number| row(number).0).collect();
    let (classes, weights): (Vec<_>, Vec<_>) = (0..ROWS).map(|it| (row(it).1, row(it).2)).unzip();
    let targets = Targets::Classes(classes.clone());
    let stored = Dataset::new(Features::Floats(features.clone()), 2, targets)?;
    let on_device =
        Dataset::from_buffers(stream, stream.upload(&features)?, 2, &stream.upload(&classes)?)?;
    let fill = |rows: &[u32], features: &mut [f32], classes: &mut [u32], weights: &mut [f32]| {
        for (at, number) in rows.iter().enumerate() {
            let (x, class, weight) = row(*number);
            features[2 * at..][..2].copy_from_slice(&x);
            classes[at] = class;
            weights.iter_mut().skip(at).take(1).for_each(|it| *it = weight);
        }
        Ok(())
    };
    let loaded =
        Dataset::from_loader(ROWS as usize, 2, 1, move |rows, x, y| fill(rows, x, y, &mut []))?;
    let expected = run(stream, &stored, Loss::CrossEntropy)?;
    assert_eq!(run(stream, &on_device, Loss::CrossEntropy)?, expected);
    assert_eq!(run(stream, &loaded, Loss::CrossEntropy)?, expected);

    // With weights, and with classes that become one-hot rows.
    let expected = run(stream, &stored.weights(weights.clone())?, Loss::Mse)?;
    let loaded = Dataset::from_weighted_loader(ROWS as usize, 2, 1, fill)?;
    assert_eq!(run(stream, &on_device.clone().weights(weights)?, Loss::Mse)?, expected);
    assert_eq!(run(stream, &loaded, Loss::Mse)?, expected);

    let cpu = warpmill::Device::cpu().stream()?;
    assert_eq!(run(&cpu, &on_device, Loss::Huber)?.1.len(), 2);
    Ok(())
}

fn a_subset_trains_as_its_copy_does(On { stream, .. }: &On) -> Outcome {
    let fill = |rows: &[u32], features: &mut [f32], classes: &mut [u32], weights: &mut [f32]| {
        for (at, number) in rows.iter().enumerate() {
            let (x, class, weight) = row(*number);
            features[2 * at..][..2].copy_from_slice(&x);
            (classes[at], weights[at]) = (class, weight);
        }
        Ok(())
    };
    let loaded = Dataset::from_weighted_loader(ROWS as usize, 2, 1, fill)?;
    let stored = loaded.select(&(0..ROWS).collect::<Vec<_>>())?;
    let fit = |data: &Dataset, shuffle: bool, subset: Option<&[u32]>| {
        let mlp = Mlp::builder(2).dense(5, Relu).dense(3, Identity).build(stream)?;
        let mut trainer = Trainer::new(mlp, Adam::new(0.05), Loss::CrossEntropy);
        if let Some(rows) = subset {
            trainer = trainer.subset(rows.to_vec());
        }
        values(stream, &trainer.batch(4).epochs(2).shuffle(shuffle).fit(data, |_| ())?)
    };
    let rows = [9, 1, 2, 10, 5, 7];
    for shuffle in [false, true] {
        let expected = fit(&stored.select(&rows)?, shuffle, None)?;
        assert_eq!(fit(&stored, shuffle, Some(&rows))?, expected);
        assert_eq!(fit(&loaded, shuffle, Some(&rows))?, expected);
    }
    assert_fails(fit(&stored, true, Some(&[0, ROWS])), &["no row 11"]);
    assert_fails(fit(&stored, true, Some(&[])), &["0 rows"]);
    Ok(())
}

fn buffers_are_checked(On { stream, .. }: &On) -> Outcome {
    let made = |features: &[f32], targets: &[f32]| {
        Dataset::from_buffers(stream, stream.upload(features)?, 2, &stream.upload(targets)?)
    };
    assert_eq!(made(&[f32::MAX; 4], &[0.0; 6])?.rows(), 2);
    assert_fails(made(&[0.0, 0.0, 0.0, f32::NAN], &[0.0; 2]), &["feature 1 of row 1 is NaN"]);
    assert_fails(made(&[0.0; 4], &[0.0, f32::INFINITY]), &["target 0 of row 1 is inf"]);
    assert_fails(made(&[0.0; 4], &[0.0; 3]), &["4 features", "3 rows"]);
    assert_fails(made(&[], &[]), &["0 rows"]);
    let two_rows = || made(&[0.0; 4], &[0.0; 2]);
    assert_fails(two_rows()?.weights(vec![1.0, -2.0]), &["row 1 has weight -2"]);
    assert_fails(two_rows()?.weights(vec![f32::NAN, 1.0]), &["row 0 has weight NaN"]);
    assert_fails(two_rows()?.weights(vec![0.0; 2]), &["every row has weight 0"]);
    assert_fails(two_rows()?.weights(vec![1.0]), &["1 weights", "2 rows"]);
    Ok(())
}

fn what_a_loader_gives_is_checked(On { stream, .. }: &On) -> Outcome {
    let with_row_7 = |class: u32, weight: f32| {
        let data = Dataset::from_weighted_loader(9, 2, 1, move |rows, _, classes, weights| {
            for (at, number) in rows.iter().enumerate() {
                (classes[at], weights[at]) = if *number == 7 { (class, weight) } else { (0, 0.0) };
            }
            Ok(())
        });
        run(stream, &data?, Loss::CrossEntropy)
    };
    with_row_7(2, 1.0)?;
    assert_fails(with_row_7(3, 1.0), &["row 7 of the training set has label 3"]);
    assert_fails(with_row_7(0, -1.0), &["row 7 has weight -1"]);
    assert_fails(with_row_7(0, 0.0), &["every row", "weight 0"]);
    let not_finite = Dataset::from_loader(1, 2, 3, |_, _, targets: &mut [f32]| {
        targets[2] = f32::NAN;
        Ok(())
    })?;
    assert_fails(run(stream, &not_finite, Loss::Mse), &["target 2 of row 0 is NaN"]);
    assert_fails(Dataset::from_loader::<u32>(1, 2, 3, |_, _, _| Ok(())), &["one class"]);
    Ok(())
}

fn a_loaders_error_keeps_its_source(On { stream, .. }: &On) -> Outcome {
    let lost = || Error::other(io::Error::new(io::ErrorKind::TimedOut, "the disk is asleep"));
    let data = Dataset::from_loader::<u32>(4, 2, 1, move |_, _, _| Err(lost()))?;
    let error = run(stream, &data, Loss::CrossEntropy).unwrap_err();
    assert_eq!(error.to_string(), "train: the disk is asleep");
    let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::TimedOut));
    Ok(())
}
