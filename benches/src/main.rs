//! The benchmarks. Run them with `cargo run --release -p benches`.

mod codec;
#[path = "../../bgp-wire/tests/wire/corpus/mrt.rs"]
mod mrt;
mod peer;
mod report;
mod speaker;

use std::{error::Error, num::NonZeroUsize, path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};

use report::Report;

type Result<T, E = Box<dyn Error + Send + Sync>> = std::result::Result<T, E>;

/// Runs one benchmark, or all of them, and prints a row for each figure.
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    /// How many times to take each figure
    #[arg(long, global = true, default_value = "11")]
    runs: NonZeroUsize,
    /// The folder of captured BGP data
    #[arg(long, global = true, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data/bgp"))]
    corpus: PathBuf,
}

#[derive(Clone, Copy, Subcommand)]
enum Benchmark {
    /// Decode a real table, touching every attribute and prefix
    Decode,
    /// Encode a real table from owned attributes and prefixes
    Encode,
    /// Announce 100,000 VIPs to one peer, from Established
    Announce,
    /// Learn 1,000,000 prefixes in 100,000 attribute sets
    Learn,
    /// One run of `learn`, which needs a fresh heap each time
    #[command(hide = true)]
    LearnOnce,
}

impl Benchmark {
    const ALL: [Self; 4] = [Self::Decode, Self::Encode, Self::Announce, Self::Learn];

    fn run(self, options: &Options, report: &mut Report) -> Result<()> {
        match self {
            Self::Decode => codec::decode(&options.corpus, report),
            Self::Encode => codec::encode(&options.corpus, report),
            Self::Announce => speaker::announce(report),
            Self::Learn => speaker::learn(report),
            Self::LearnOnce => speaker::learn_once(),
        }
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if cfg!(debug_assertions) {
        eprintln!("warning: without --release these figures mean little");
    }
    let mut report = Report::new(options.runs);
    let chosen = options
        .benchmark
        .map_or(Benchmark::ALL.to_vec(), |one| vec![one]);
    match chosen
        .iter()
        .try_for_each(|benchmark| benchmark.run(&options, &mut report))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
