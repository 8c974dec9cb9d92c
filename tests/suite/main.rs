//! The library's integration tests, in one binary with a module for each family.
//!
//! A test is named `family::body::device`, so `cargo test --test suite h100` picks a device and
//! `cargo test --test suite gemm::` a family.

mod bf16;
mod cache;
mod cpu;
mod cublas;
mod dense;
mod devices;
mod diagnosis;
mod encoding_kernels;
mod encoding_tables;
mod encodings;
mod errors;
mod extremes;
mod faults;
mod formats;
mod gemm;
mod group;
mod harness;
mod hidden_state;
mod interop;
mod launches;
mod loss;
mod lowering;
mod matrix_errors;
mod matrix_ops;
mod network_kernels;
mod nodes;
mod optimize;
mod own_loop;
mod parallel;
mod parameters;
mod profile;
mod pytorch;
mod release;
mod selftest;
mod sharing;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod short_memory;
mod sources;
mod step;
mod store;
mod stream;
mod tiles;
mod train;
mod vector;
mod vector_errors;
mod vector_large;
mod vector_traffic;
mod weights;
mod whole_network;
mod workloads;

fn main() -> std::process::ExitCode {
    let mut suite = harness::Suite::default();
    bf16::register(&mut suite);
    cache::register(&mut suite);
    cpu::register(&mut suite);
    cublas::register(&mut suite);
    dense::register(&mut suite);
    devices::register(&mut suite);
    diagnosis::register(&mut suite);
    encoding_kernels::register(&mut suite);
    encoding_tables::register(&mut suite);
    encodings::register(&mut suite);
    errors::register(&mut suite);
    extremes::register(&mut suite);
    faults::register(&mut suite);
    gemm::register(&mut suite);
    group::register(&mut suite);
    hidden_state::register(&mut suite);
    own_loop::register(&mut suite);
    parameters::register(&mut suite);
    sources::register(&mut suite);
    nodes::register(&mut suite);
    lowering::register(&mut suite);
    weights::register(&mut suite);
    formats::register(&mut suite);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    short_memory::register(&mut suite);
    launches::register(&mut suite);
    loss::register(&mut suite);
    matrix_errors::register(&mut suite);
    matrix_ops::register(&mut suite);
    optimize::register(&mut suite);
    profile::register(&mut suite);
    pytorch::register(&mut suite);
    interop::register(&mut suite);
    parallel::register(&mut suite);
    release::register(&mut suite);
    selftest::register(&mut suite);
    sharing::register(&mut suite);
    step::register(&mut suite);
    stream::register(&mut suite);
    train::register(&mut suite);
    store::register(&mut suite);
    vector::register(&mut suite);
    vector_errors::register(&mut suite);
    vector_large::register(&mut suite);
    vector_traffic::register(&mut suite);
    whole_network::register(&mut suite);
    workloads::register(&mut suite);
    tiles::register(&mut suite);
    network_kernels::register(&mut suite);
    suite.run()
}
