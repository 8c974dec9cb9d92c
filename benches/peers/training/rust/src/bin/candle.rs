//! candle with its default CPU backend. Its CPU generator takes no seed, so only the order does.

use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{AdamW, Init, Linear, Optimizer, ParamsAdamW, VarMap, loss};
use warpmill_peers::{Job, Learner, MOST_CALLS, Result, serve};

const CPU: &Device = &Device::Cpu;

struct Candle {
    layers: Vec<Linear>,
    adam: AdamW,
    random: fastrand::Rng,
    x: Tensor,
    y: Tensor,
    test: Tensor,
}

impl Candle {
    fn forward(&self, job: &Job, input: &Tensor) -> Result<Tensor> {
        let mut values = self.layers[0].forward(input)?;
        for layer in &self.layers[1..] {
            values = layer.forward(&if job.relu { values.relu() } else { values.tanh() }?)?;
        }
        Ok(values)
    }
}

impl Learner for Candle {
    fn start(job: &Job, seed: u64) -> Result<Self> {
        let variables = VarMap::new();
        let mut layers = Vec::new();
        for (number, &[inputs, outputs]) in job.widths.array_windows().enumerate() {
            let lecun = Init::Randn { mean: 0.0, stdev: (inputs as f64).powf(-0.5) };
            let weights =
                variables.get((outputs, inputs), &format!("w{number}"), lecun, DType::F32, CPU)?;
            let bias =
                variables.get(outputs, &format!("b{number}"), Init::Const(0.0), DType::F32, CPU)?;
            layers.push(Linear::new(weights, Some(bias)));
        }
        let adam = AdamW::new(
            variables.all_vars(),
            ParamsAdamW { weight_decay: 0.0, ..Default::default() },
        )?;
        let table = |file, width| -> Result<Tensor> {
            Ok(Tensor::from_vec(job.floats(file)?, ((), width), CPU)?)
        };
        let y = match job.classifies {
            true => Tensor::new(job.words("train.y")?, CPU)?,
            false => table("train.y", job.outputs())?,
        };
        let (x, test) = (table("train.x", job.widths[0])?, table("test.x", job.widths[0])?);
        Ok(Self { layers, adam, random: fastrand::Rng::with_seed(seed), x, y, test })
    }

    fn epoch(&mut self, job: &Job) -> Result<()> {
        let mut order: Vec<u32> = (0..self.x.dim(0)? as u32).collect();
        self.random.shuffle(&mut order);
        let loss = if job.classifies { loss::cross_entropy } else { loss::mse };
        for rows in order.chunks(job.batch) {
            let rows = Tensor::new(rows, CPU)?;
            let outputs = self.forward(job, &self.x.index_select(&rows, 0)?)?;
            self.adam.backward_step(&loss(&outputs, &self.y.index_select(&rows, 0)?)?)?;
        }
        Ok(())
    }

    fn predict(&mut self, job: &Job, rows: usize) -> Result<usize> {
        let calls = (self.test.dim(0)? / rows).min(MOST_CALLS);
        for call in 0..calls {
            self.forward(job, &self.test.narrow(0, call * rows, rows)?)?;
        }
        Ok(calls)
    }

    fn outputs(&mut self, job: &Job) -> Result<Vec<f32>> {
        Ok(self.forward(job, &self.test)?.flatten_all()?.to_vec1()?)
    }
}

fn main() -> Result<()> {
    serve::<Candle>()
}
