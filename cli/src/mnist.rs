//! MNIST: the sample inside the binary, and the whole set in the user's cache.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use warpmill::store::cache_folder;
use warpmill_data::Input;

use crate::download::{self, Download};

/// Credits the sample, and says how to get the rest.
pub const SAMPLE_NOTE: &str = "this is a built-in sample of MNIST (LeCun, Cortes and Burges; \
                               CC BY-SA 3.0); `--data mnist` downloads all 70,000 rows";

const MIRRORS: &str = "https://ossci-datasets.s3.amazonaws.com/mnist/,\
                       https://storage.googleapis.com/cvdf-datasets/mnist/";

const FILES: [Download; 4] = [
    Download {
        name: "train-images-idx3-ubyte",
        bytes: 47_040_016,
        sha256: "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    },
    Download {
        name: "train-labels-idx1-ubyte",
        bytes: 60_008,
        sha256: "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    },
    Download {
        name: "t10k-images-idx3-ubyte",
        bytes: 7_840_016,
        sha256: "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    },
    Download {
        name: "t10k-labels-idx1-ubyte",
        bytes: 10_008,
        sha256: "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    },
];

/// The start of each of [`FILES`].
static SAMPLE: [&[u8]; 4] = [
    include_bytes!("../assets/mnist-sample/train-images-idx3-ubyte.gz"),
    include_bytes!("../assets/mnist-sample/train-labels-idx1-ubyte.gz"),
    include_bytes!("../assets/mnist-sample/t10k-images-idx3-ubyte.gz"),
    include_bytes!("../assets/mnist-sample/t10k-labels-idx1-ubyte.gz"),
];

/// The first 6,000 training rows and 1,000 test rows.
pub fn sample() -> Result<Input> {
    let files: Vec<_> = FILES.iter().map(|file| file.name).zip(SAMPLE).collect();
    Ok(Input::from_memory("the built-in sample", &files)?)
}

/// The folder that holds the whole set, after downloading what it lacks.
pub fn fetch() -> Result<PathBuf> {
    let folder = cache_folder()?.join("mnist");
    let mirrors = env::var("WARPMILL_MNIST_MIRRORS").unwrap_or_else(|_| MIRRORS.to_owned());
    let mirrors: Vec<&str> = mirrors.split(',').map(str::trim).collect();
    for file in &FILES {
        download::ensure(file, &mirrors, &folder)?;
    }
    Ok(folder)
}
