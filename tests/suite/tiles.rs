//! How well the GPU's tiled products use a card, by the simulator's counters.

use warpmill::sim::{Counters, Simulator};
use warpmill::{
    Activation, Adam, Batch, Dataset, Device, Engine, Features, Loss, Mlp, Precision, Scorer, Sgd,
    Targets, Trainer, ops, tune,
};

use crate::harness::{Outcome, Suite};
use crate::selftest::MODULES;

pub fn register(suite: &mut Suite) {
    suite.once(an_f32_mnist_step_fills_an_h100);
    suite.once(a_bf16_mnist_step_loads_half_of_what_tf32_does);
    suite.once(a_bias_adds_no_product);
    suite.once(a_long_batch_has_a_fused_head);
    suite.once(no_tile_wastes_a_sector_or_a_bank);
    suite.once(a_long_sum_is_split_over_the_card);
    suite.once(tuning_runs_every_bf16_tile_of_a_step);
    suite.once(tuning_a_simulated_card_changes_and_stores_nothing);
}

fn an_f32_mnist_step_fills_an_h100() -> Outcome {
    mnist_step_fills_an_h100(Precision::F32, "gemm").map(drop)
}

fn a_bf16_mnist_step_loads_half_of_what_tf32_does() -> Outcome {
    /// The weights and Adam's two moments, which are `f32` at every precision.
    const STATE: u64 = 3 * 4 * (785 * 1008 + 1001 * 1008 + 1001 * 16);
    let tf32 = mnist_step_fills_an_h100(Precision::Tf32, "mma")?;
    let bf16 = mnist_step_fills_an_h100(Precision::Bf16, "bf16")?;
    let [whole, half] = [&tf32, &bf16].map(factor_bytes);
    assert!(half > 0 && 2 * half <= whole, "{half} bytes of factors, against {whole}");
    // The rest is the batch, the biases, the loss's operands, and sectors that are partly used.
    let [all, less] = [tf32, bf16].map(|step| 32 * step.traffic().loads.requested - STATE);
    assert!(100 * less <= 51 * all, "{less} bytes of sectors, against {all}");
    Ok(())
}

/// What tensor cores' products read of their factors: they alone copy asynchronously.
fn factor_bytes(step: &Counters) -> u64 {
    let of_kernel = |(name, kernel): (&String, &warpmill::sim::KernelRuns)| {
        let module = MODULES.iter().find(|(.., ptx)| ptx.contains(&format!(".entry {name}(")));
        let lines = module.into_iter().flat_map(|(.., ptx)| ptx.lines()).zip(1..);
        let copies = lines.filter(|(line, _)| line.contains("cp.async"));
        let traffic = copies.filter_map(|(_, number)| kernel.work.lines.get(&number));
        traffic.map(|traffic| traffic.loads.bytes_used).sum::<u64>()
    };
    step.kernels.iter().map(of_kernel).sum()
}

/// Gives the step's counters.
fn mnist_step_fills_an_h100(precision: Precision, family: &str) -> Outcome<Counters> {
    let simulator = Simulator::new(["h100"])?;
    let mlp = Mlp::builder(784).dense(1000, Activation::Relu).dense(1000, Activation::Relu);
    let mlp = mlp.dense(10, Activation::Identity).build(&simulator.device(0)?.stream()?)?;
    let pixels = (0..100 * 784).map(|i| (i % 251) as u8).collect();
    let labels = Targets::Classes((0..100).map(|row| row % 10).collect());
    let data = Dataset::new(Features::Bytes { values: pixels, scale: 1.0 / 255.0 }, 784, labels)?;
    let trainer = Trainer::new(mlp, Adam::default(), Loss::CrossEntropy).precision(precision);
    trainer.epochs(1).fit(&data, |_| {})?;

    // A run rounds its first weights once, and an epoch ends by looking for any that are not finite.
    let mut step = simulator.machine().counters();
    step.kernels.retain(|name, _| name != "round_to_bf16" && name != "sum_squares");
    let tiled = step.kernels.iter().filter(|(name, _)| name.starts_with(family));
    let runs = tiled.clone().map(|(_, kernel)| kernel.runs).sum::<u64>();
    assert_eq!((step.kernel_runs(), runs), (6, 4), "{:?}", step.kernels.keys());
    for (name, kernel) in tiled {
        let (work, traffic) = (&kernel.work, kernel.work.traffic);
        assert!(work.blocks >= 120 * kernel.runs, "{name}: {} blocks", work.blocks);
        assert!(traffic.loads.efficiency() >= 0.9, "{name}: {traffic:?}");
        assert!(traffic.stores.efficiency() >= 0.9, "{name}: {traffic:?}");
        assert!(traffic.shared_requests > 0 && traffic.bank_conflicts == 0, "{name}: {traffic:?}");
    }
    Ok(step)
}

/// A step of one layer, on zeros.
fn step_of_a_layer(
    card: &str,
    [rows, inputs, outputs]: [usize; 3],
    bias: bool,
) -> Outcome<Counters> {
    let simulator = Simulator::new([card])?;
    let stream = simulator.device(0)?.stream()?;
    let layer = Mlp::builder(inputs).dense(outputs, Activation::Identity);
    let mut mlp = if bias { layer } else { layer.without_bias() }.build(&stream)?;
    mlp.force_layer_path();
    let (x, y) = (stream.zeros(rows * inputs)?, stream.zeros::<u32>(rows)?);
    let mut scorer = Scorer::new(Loss::CrossEntropy);
    Sgd::new(0.1).train_step(&stream, &mut mlp, &mut scorer, Batch::new(&x, &y))?;
    stream.synchronize()?;
    Ok(simulator.machine().counters())
}

/// As a 65th row of the product, it would add half of the work or more.
fn a_bias_adds_no_product() -> Outcome {
    let instructions = |bias| -> Outcome<u64> {
        let kernels = step_of_a_layer("gtx1080", [1024, 64, 64], bias)?.kernels;
        let gradients = kernels.iter().filter(|(name, _)| name.ends_with("_gradients"));
        Ok(gradients.map(|(_, kernel)| kernel.work.instructions).sum())
    };
    let (with, without) = (instructions(true)?, instructions(false)?);
    assert!(with > without && 10 * with < 11 * without, "{with} and {without}");
    Ok(())
}

fn a_long_batch_has_a_fused_head() -> Outcome {
    let kernels = step_of_a_layer("h100", [1500, 8, 10], true)?.kernels;
    let names: Vec<_> = kernels.keys().collect();
    assert_eq!(names, ["advance", "gemm_small_gradients", "narrow_head_long"]);
    Ok(())
}

/// Tuning runs every tile on a shape, which the rule would give only one.
fn no_tile_wastes_a_sector_or_a_bank() -> Outcome {
    let simulator = Simulator::new(["a100"])?;
    let device = simulator.device(0)?;
    for precision in [Precision::F32, Precision::Tf32, Precision::Bf16] {
        for [a, b] in [[false, false], [false, true], [true, false], [true, true]] {
            let gemm = ops::Gemm::new().transpose_a(a).transpose_b(b).precision(precision);
            for product in tune::products(&device, || square(&device, gemm, 40))? {
                tune::choose(&device, product)?;
            }
        }
    }
    let mut kernels = simulator.machine().counters().kernels;
    kernels.retain(|name, _| name.starts_with("gemm_") || name.starts_with("mma_"));
    assert_eq!(kernels.len(), 2 * 3 * 4, "{:?}", kernels.keys());
    for (name, kernel) in kernels {
        let traffic = kernel.work.traffic;
        let (loads, stores) = (traffic.loads.efficiency(), traffic.stores.efficiency());
        assert_eq!((loads, stores, traffic.bank_conflicts), (1.0, 1.0, 0), "{name}");
    }
    Ok(())
}

fn a_long_sum_is_split_over_the_card() -> Outcome {
    const TERMS: usize = 9_216;
    let simulator = Simulator::new(["gtx1050ti"])?;
    let stream = simulator.device(0)?.stream()?;
    let a = stream.upload(&vec![1.0f32; TERMS])?;
    let b = stream.upload(&(0..TERMS).map(|i| (i % 7) as f32).collect::<Vec<_>>())?;
    let mut c = stream.zeros(1)?;
    let gemm = ops::Gemm::new().engine(Engine::Warpmill).transpose_b(true);
    gemm.run(&stream, a.matrix(1, TERMS)?, b.matrix(1, TERMS)?, c.matrix_mut(1, 1)?)?;
    assert_eq!(stream.download(&c)?, [(0..TERMS).map(|i| i % 7).sum::<usize>() as f32]);
    let kernels = simulator.machine().counters().kernels;
    assert_eq!(kernels["gemm_small_nt"].work.blocks, 12, "two for each multiprocessor");
    assert_eq!(kernels["finish_f32"].runs, 1);
    Ok(())
}

fn tuning_runs_every_bf16_tile_of_a_step() -> Outcome {
    let simulator = Simulator::new(["a100"])?;
    let (device, machine) = (simulator.device(0)?, simulator.machine());
    let products = tune::products(&device, || {
        let stream = device.stream()?;
        let mlp = Mlp::builder(200).dense(40, Activation::Relu).dense(24, Activation::Relu);
        let mut mlp = mlp.dense(3, Activation::Identity).build(&stream)?;
        mlp.set_precision(Precision::Bf16);
        let (x, y) = (stream.zeros(8 * 200)?, stream.zeros::<u32>(8)?);
        let mut scorer = Scorer::new(Loss::CrossEntropy);
        Sgd::new(0.1).train_step(&stream, &mut mlp, &mut scorer, Batch::new(&x, &y))
    })?;
    let shapes = ["nn 8x24x40", "nn 8x40x200", "nt 8x40x24", "gradient 235x48x8"];
    let names: Vec<_> = products.iter().map(ToString::to_string).collect();
    assert_eq!(names, shapes.map(|shape| format!("stored-bf16 {shape}")));
    products.into_iter().try_for_each(|product| tune::choose(&device, product).map(drop))?;
    let mut kernels = machine.counters().kernels;
    kernels.retain(|name, _| name.starts_with("bf16_") && !name.ends_with("_f32"));
    assert_eq!(kernels.len(), 3 * 3, "{:?}", kernels.keys());
    for (name, kernel) in kernels {
        assert_eq!(kernel.work.traffic.bank_conflicts, 0, "{name}");
    }
    Ok(())
}

fn tuning_a_simulated_card_changes_and_stores_nothing() -> Outcome {
    let simulator = Simulator::new(["gtx1080"])?;
    let device = simulator.device(0)?;
    let work = || square(&device, ops::Gemm::new(), 8);
    let products = tune::products(&device, || work().and_then(|()| work()))?;
    assert_eq!(products.iter().map(ToString::to_string).collect::<Vec<_>>(), ["f32 nn 8x8x8"]);
    let before = simulator.machine().take_counters().kernels;

    let choice = tune::choose(&device, products[0])?;
    let names: Vec<&str> = choice.candidates().iter().map(|way| way.name.as_str()).collect();
    assert_eq!(names, ["large", "medium", "small", "cuBLAS"]);
    assert!(choice.candidates().iter().all(|way| way.time.is_none()));
    assert_eq!(simulator.machine().take_counters().cublas_products, 1);

    work().and_then(|()| work())?;
    assert_eq!(simulator.machine().take_counters().kernels, before);
    assert!(tune::store(&device).unwrap_err().to_string().contains("simulated card has no times"));
    let on_cpu = tune::products(&Device::cpu(), || Ok(())).unwrap_err();
    assert!(on_cpu.to_string().contains("only a GPU"), "{on_cpu}");
    Ok(())
}

fn square(device: &Device, gemm: ops::Gemm<'_, f32>, side: usize) -> warpmill::Result<()> {
    let stream = device.stream()?;
    let (a, mut c) = (stream.zeros(side * side)?, stream.zeros(side * side)?);
    gemm.run(&stream, a.matrix(side, side)?, a.matrix(side, side)?, c.matrix_mut(side, side)?)?;
    stream.synchronize()
}
