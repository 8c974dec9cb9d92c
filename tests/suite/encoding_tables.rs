//! The tables of a network with several encodings: their gradients, and sparse steps.

use warpmill::Activation::{Identity, Tanh};
use warpmill::selftest::parts::reference::{Table, encode};
use warpmill::selftest::parts::{Data, Random};
use warpmill::{
    Adam, Batch, Buffer, Encoding, Loss, Mlp, MlpBuilder, Optimizer, ParameterSettings, Result,
    Scorer, Stream,
};

use crate::encoding_kernels::GRID;
use crate::harness::{EACH_BACKEND, H100, On, Outcome, Suite};
use crate::parameters::{assert_close, gradients, values};

pub fn register(suite: &mut Suite) {
    suite.on(EACH_BACKEND, a_network_takes_its_encodings_side_by_side);
    suite.on(EACH_BACKEND, sparse_steps_replay_and_leave_other_entries);
    suite.on(&[H100], a_sparse_step_does_not_grow_with_the_table);
}

fn narrow(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

fn encodings(ids: usize) -> [Encoding; 4] {
    let waves = Encoding::frequency(3..4, 2);
    [
        Encoding::hash_grid(0..2, GRID),
        Encoding::embedding(2, ids, 3),
        waves,
        Encoding::identity(1..2),
    ]
}

fn layers(builder: MlpBuilder) -> MlpBuilder {
    builder.dense(16, Tanh).dense(2, Identity)
}

/// A network with [`encodings`], whose tables are `0.weight` and `2.weight`.
fn network(stream: &Stream, ids: usize, layer_path: bool) -> Result<Mlp> {
    let builder = encodings(ids).into_iter().fold(Mlp::builder(4), MlpBuilder::encode);
    let mut mlp = layers(builder).build(stream)?;
    if layer_path {
        mlp.force_layer_path();
    }
    Ok(mlp)
}

/// Rows for a [`network`], with ids below five.
fn batch(random: &mut Random, rows: usize) -> Table {
    let value = |_, col| {
        if col == 2 { random.below(5) as f64 } else { random.values(1, Data::Dense)[0].abs() }
    };
    Table::from_fn(rows, 4, value)
}

/// The reference encodes, and a network with no encodings does the rest.
fn a_network_takes_its_encodings_side_by_side(on: &On) -> Outcome {
    const WIDTHS: [usize; 4] = [6, 3, 4, 1];
    let (stream, mut random, rows) = (&on.stream, on.random(), 75);
    let (input, to_output) = (batch(&mut random, rows), random.values(rows * 2, Data::Dense));
    let (x, to_output) =
        (stream.upload(&narrow(&input.values))?, stream.upload(&narrow(&to_output))?);
    for layer_path in [true, false] {
        let mut mlp = network(stream, 7, layer_path)?;
        let mut tables = [const { Vec::new() }; 4];
        for (name, table) in ["0.weight", "2.weight"].into_iter().zip(&mut tables) {
            *table = random.values(mlp.read_parameter(stream, name)?.len(), Data::Dense);
            mlp.write_parameter(stream, name, &narrow(table))?;
        }
        let reference = |delta: &[f32]| {
            [0, 1, 2, 3].map(|at| {
                let first: usize = WIDTHS[..at].iter().sum();
                let delta = Table::from_fn(rows, WIDTHS[at], |row, col| {
                    delta[row * 14 + first + col].into()
                });
                encode(encodings(7)[at], &tables[at], &input, &delta)
            })
        };
        let parts = reference(&vec![0.0; rows * 14]);
        let row = |row| {
            (0..4)
                .flat_map(|at| parts[at].output[row * WIDTHS[at]..][..WIDTHS[at]].to_vec())
                .collect::<Vec<_>>()
        };
        let encoded: Vec<_> = (0..rows).flat_map(row).map(|sum| sum.value as f32).collect();
        let mut plain = layers(Mlp::builder(14)).build(stream)?;
        (0..2).try_for_each(|at| plain.write_layer(stream, at, &mlp.read_layer(stream, at)?))?;
        let (mut expected, mut delta) = (stream.zeros(rows * 2)?, stream.zeros(rows * 14)?);
        plain.forward(stream, &stream.upload(&encoded)?, &mut expected)?;
        plain.backward_to_input(stream, &to_output, &mut delta)?;
        let parts = reference(&stream.download(&delta)?);
        let table =
            |at: usize| parts[at].table_gradient.iter().map(|sum| sum.value as f32).collect();
        let to_parameters = [vec![table(0), table(1)], gradients(stream, &plain)?].concat();

        let (mut output, mut to_input) = (stream.zeros(rows * 2)?, stream.zeros(rows * 4)?);
        mlp.forward(stream, &x, &mut output)?;
        assert_close(&[stream.download(&output)?], &[stream.download(&expected)?]);
        mlp.backward(stream, &to_output)?;
        assert_close(&gradients(stream, &mlp)?, &to_parameters);
        mlp.backward_to_input(stream, &to_output, &mut to_input)?;
        assert_close(&gradients(stream, &mlp)?, &to_parameters);
        let sum = |at: usize| parts.iter().map(|part| part.input_gradient[at].value as f32).sum();
        assert_close(&[stream.download(&to_input)?], &[(0..rows * 4).map(sum).collect()]);
    }
    Ok(())
}

fn sparse_network(stream: &Stream, ids: usize, layer_path: bool) -> Result<Mlp> {
    let mut mlp = network(stream, ids, layer_path)?;
    for table in ["0.weight", "2.weight"] {
        mlp.set_parameter_settings(table, ParameterSettings::new().sparse(true))?;
    }
    Ok(mlp)
}

/// A second network outgrows the sums that the graph was captured with.
fn sparse_steps_replay_and_leave_other_entries(on: &On) -> Outcome {
    let (stream, mut random) = (&on.stream, on.random());
    let y = stream.upload(&narrow(&random.values(2, Data::Dense)))?;
    for layer_path in [true, false] {
        let mut x = stream.zeros(4)?;
        let run = |ids| -> Result<_> {
            let optimizer = Optimizer::from(Adam::default());
            Ok((sparse_network(stream, ids, layer_path)?, optimizer, Scorer::new(Loss::Mse)))
        };
        let step = |(mlp, optimizer, scorer): &mut (Mlp, Optimizer, Scorer), x: &Buffer<f32>| {
            optimizer.train_step(stream, mlp, scorer, Batch::new(x, &y))
        };
        let (mut direct, mut replayed, mut larger) = (run(100)?, run(100)?, run(5000)?);
        let graph = stream.capture(|| step(&mut replayed, &x))?;
        for id in [3, 99, 3] {
            stream.copy(&[0.3, id as f32 / 100.0, id as f32, 0.1], &mut x)?;
            let before = direct.0.read_parameter(stream, "2.weight")?;
            step(&mut direct, &x)?;
            step(&mut larger, &x)?;
            stream.replay(&graph)?;
            let after = direct.0.read_parameter(stream, "2.weight")?;
            let moved: Vec<_> = (0..300).filter(|&at| before[at] != after[at]).collect();
            assert_eq!(moved, [3 * id, 3 * id + 1, 3 * id + 2]);
            assert!(values(stream, &replayed.0)? == values(stream, &direct.0)?);
        }
    }
    Ok(())
}

fn a_sparse_step_does_not_grow_with_the_table(on: &On) -> Outcome {
    let (stream, machine) = (&on.stream, on.machine().ok_or("not simulated")?);
    let x = stream.upload(&narrow(&batch(&mut on.random(), 8).values))?;
    let y = stream.zeros::<f32>(8 * 2)?;
    let instructions = |ids, layer_path| -> Result<u64> {
        let mut mlp = sparse_network(stream, ids, layer_path)?;
        let (mut optimizer, mut scorer) =
            (Optimizer::from(Adam::default()), Scorer::new(Loss::Mse));
        stream.synchronize()?;
        machine.take_counters();
        optimizer.train_step(stream, &mut mlp, &mut scorer, Batch::new(&x, &y))?;
        stream.synchronize()?;
        Ok(machine.take_counters().kernels.values().map(|kernel| kernel.work.instructions).sum())
    };
    for layer_path in [true, false] {
        let (small, large) =
            (instructions(1 << 8, layer_path)?, instructions(1 << 16, layer_path)?);
        assert!(large <= small + small / 100, "{large} instructions against {small}");
    }
    Ok(())
}
