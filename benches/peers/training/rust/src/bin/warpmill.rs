//! warpmill through its public API: `warpmill [ISA [THREADS]]`.

use std::ops::ControlFlow;
use std::{env, thread};

use warpmill::train::Session;
use warpmill::{
    Activation, Adam, Buffer, Dataset, Device, Features, LayerWeights, Loss, Mlp, Stream, Targets,
    Trainer,
};
use warpmill_peers::{Job, Learner, MOST_CALLS, Result, serve};

struct Warpmill {
    stream: Stream,
    session: Session,
    /// A copy of the network as the last epoch left it.
    trained: Option<Mlp>,
    test: Buffer<f32>,
    outputs: Buffer<f32>,
}

fn device() -> Result<Device> {
    let option = |number| env::args().nth(number).filter(|option| !option.is_empty());
    let threads = match option(2) {
        Some(threads) => threads.parse()?,
        None => thread::available_parallelism()?.get(),
    };
    Ok(Device::cpu_with_isa(threads, option(1).as_deref().unwrap_or(Device::cpu_isas()[0]))?)
}

impl Learner for Warpmill {
    fn start(job: &Job, seed: u64) -> Result<Self> {
        let stream = device()?.stream()?;
        let activation = if job.relu { Activation::Relu } else { Activation::Tanh };
        let hidden = &job.widths[1..job.widths.len() - 1];
        let mlp = hidden
            .iter()
            .fold(Mlp::builder(job.widths[0]), |mlp, &width| mlp.dense(width, activation));
        let mut mlp = mlp.dense(job.outputs(), Activation::Identity).seed(seed).build(&stream)?;
        for layer in (0..=hidden.len()).filter(|layer| job.has(&format!("{layer}.weight"))) {
            let read = |tensor| job.floats(&format!("{layer}.{tensor}"));
            let weights = LayerWeights { weight: read("weight")?, bias: read("bias")? };
            mlp.write_layer(&stream, layer, &weights)?;
        }

        let width = job.outputs();
        let (loss, targets) = match job.classifies {
            true => (Loss::CrossEntropy, Targets::Classes(job.words("train.y")?)),
            false => (Loss::Mse, Targets::Values { values: job.floats("train.y")?, width }),
        };
        let data = Dataset::new(Features::Floats(job.floats("train.x")?), job.widths[0], targets)?;
        let trainer = Trainer::new(mlp, Adam::default(), loss).batch(job.batch).seed(seed);
        let session = trainer.epochs(usize::MAX).start(&data)?;

        let test = stream.upload(&job.floats("test.x")?)?;
        let outputs = stream.zeros(test.len() / job.widths[0] * job.outputs())?;
        Ok(Self { stream, session, trained: None, test, outputs })
    }

    fn epoch(&mut self, _: &Job) -> Result<()> {
        self.trained = None;
        self.session.next_epoch(|_| ControlFlow::Continue(()))?;
        Ok(())
    }

    fn predict(&mut self, job: &Job, rows: usize) -> Result<usize> {
        let mlp = match &mut self.trained {
            Some(mlp) => mlp,
            none => none.insert(self.session.model().copy_to(&self.stream)?),
        };
        let (inputs, outputs) = (rows * job.widths[0], rows * job.outputs());
        let calls = (self.test.len() / inputs).min(MOST_CALLS);
        for call in 0..calls {
            let input = self.test.slice(call * inputs..(call + 1) * inputs)?;
            mlp.predict(&self.stream, input, self.outputs.slice_mut(..outputs)?)?;
        }
        Ok(calls)
    }

    fn outputs(&mut self, job: &Job) -> Result<Vec<f32>> {
        self.predict(job, self.test.len() / job.widths[0])?;
        Ok(self.stream.download(&self.outputs)?)
    }
}

fn main() -> Result<()> {
    serve::<Warpmill>()
}
