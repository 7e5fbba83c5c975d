//! `retryscope demo`

mod live;
mod loops;
mod storm;

const NOT_AS_TOLD: &str = "the probes did not see what the demo's programs should do; try again on a quieter machine, or run `retryscope doctor`";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Show {
    /// A tight loop, an uncapped loop and a proper backoff (6 s)
    #[default]
    Loops,
    /// A server that collapses under retries, and recovers under a budget (32 s)
    Storm,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_enum, default_value_t)]
    show: Show,
    /// Show it in the live view, until you quit
    #[arg(long)]
    top: bool,
}

pub fn run(options: Options) -> anyhow::Result<u8> {
    match options.show {
        show if options.top => live::run(show),
        Show::Loops => loops::run(),
        Show::Storm => storm::run(),
    }
}
